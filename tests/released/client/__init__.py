"""A client written against the released routes, JSON and flags. test_client.py runs it."""
