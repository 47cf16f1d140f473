mod access;
mod calls;
mod plugins;
mod watching;
