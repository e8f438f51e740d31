//! Endpoints against a scripted server on loopback. No test reads the real environment.

mod blame;
mod bounds;
mod faults;
mod keys;
mod logs;
mod options;
mod protocols;
mod streams;
mod vendors;

use std::sync::{Arc, Mutex};

use coevo_core::abi::Message;
use coevo_core::service::model::{ModelSettings, Request};
use coevo_core::service::progress::Progress;
use coevo_core::{Result, lock};
use coevo_testkit::Server;
use serde_json::{Value, json};

use crate::Endpoints;
use crate::endpoint::Endpoint;
use crate::target::Target;

const SECRET: &str = "sk-test-0123456789abcdef";

#[derive(Default)]
struct Warnings(Mutex<Vec<String>>);

impl Progress for Warnings {
    fn bar(&self, _: &str, _: u64, _: u64) {}
    fn status(&self, _: &str) {}
    fn say(&self, _: &str) {}
    fn warn(&self, text: &str) {
        lock(&self.0).push(text.into());
    }
}

impl Warnings {
    fn all(&self) -> Vec<String> {
        lock(&self.0).clone()
    }
}

pub fn target(name: &str, mut settings: Value, environment: &[(&str, &str)]) -> Result<Target> {
    settings["name"] = json!(name);
    let settings: ModelSettings = serde_json::from_value(settings).unwrap();
    Target::new(&settings, &|variable| {
        environment
            .iter()
            .find(|(name, _)| *name == variable)
            .map(|&(_, value)| value.into())
    })
}

/// `MY_KEY` holds [`SECRET`].
fn endpoint(name: &str, settings: Value) -> (Endpoint, Arc<Warnings>) {
    let target = target(name, settings, &[("MY_KEY", SECRET)]).unwrap();
    assert!(crate::http::is_loopback(&target.base));
    let warnings = Arc::new(Warnings::default());
    (Endpoints::new(warnings.clone()).endpoint(target), warnings)
}

/// The model `m` of `server`, in each protocol.
fn both(server: &Server) -> [String; 2] {
    [server.openai("m"), server.anthropic("m")]
}

fn ask(text: &str) -> Request {
    Request {
        messages: vec![Message::new("user", text)],
        ..Request::default()
    }
}

fn last_body(server: &Server) -> Value {
    server.requests().pop().unwrap().body
}
