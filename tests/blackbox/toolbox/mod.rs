mod editor;
mod others;
mod shell;
