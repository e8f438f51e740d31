//! End-to-end tests: each runs the `coevo` binary in a folder of its own.

mod agent;
mod benchmarks;
mod cache;
mod candidates;
mod caps;
mod commands;
mod control;
mod data;
mod diagnostics;
mod endpoints;
mod estimate;
mod formats;
mod hidden;
mod inputs;
mod ladder;
mod layout;
mod manual;
mod methods;
mod openevolve;
mod project;
mod prompts;
mod ray;
mod resume;
mod spend;
mod templates;
mod viewer;
