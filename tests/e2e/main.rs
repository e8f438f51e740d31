//! End-to-end tests: each runs the `coevo` binary in a folder of its own.

mod commands;
mod inputs;
mod layout;
mod project;
