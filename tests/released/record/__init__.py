"""How the fixtures were made. Each scene drives the released binary, and leaves its daemon running."""
