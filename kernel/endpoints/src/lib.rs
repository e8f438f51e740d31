//! Remote models and a task's `web` services: servers that coevo reaches over HTTP.
//!
//! Internal to coevo. A model's settings resolve to a `target`, which names one of the `protocols`.
//! An `endpoint` makes each `attempt` through `http`, at the pace of its `flow`. After a failure,
//! `quirks` may change the request, `blame` finds whose fault it is, and `retry` says whether to go
//! on. Only `http` and `web` touch the network, and only `key` can read a key. `tinker` finds the
//! address and the key of a Tinker-API server, whose requests the trainer makes.

mod attempt;
mod blame;
mod doctor;
mod endpoint;
mod failure;
mod flow;
mod headers;
mod http;
mod key;
mod kind;
mod knowledge;
mod notices;
mod prefill;
mod prefixes;
mod protocols;
mod quirks;
mod reply;
mod retry;
mod stream;
mod target;
#[cfg(test)]
mod tests;
mod tinker;
mod web;

use std::collections::HashMap;
use std::sync::Arc;

use coevo_core::Result;
use coevo_core::gateway::bare_name;
use coevo_core::service::Finding;
use coevo_core::service::model::{Model, ModelSettings};
use coevo_core::service::progress::Progress;
use coevo_core::service::trainer::TrainingServer;
use tokio::sync::Semaphore;

use endpoint::Endpoint;
use flow::Flow;
use target::Target;
pub use web::{HttpService, ServiceSettings};

/// Connects the remote models of one command, which share the limits of servers and of the machine.
pub struct Endpoints {
    progress: Arc<dyn Progress>,
    /// By what a server's limits apply to.
    flows: HashMap<Account, Arc<Flow>>,
    connections: Arc<Semaphore>,
}

#[derive(PartialEq, Eq, Hash)]
struct Account {
    base_url: String,
    model: String,
    key_variable: Option<String>,
}

impl Endpoints {
    pub fn new(progress: Arc<dyn Progress>) -> Self {
        Self {
            progress,
            flows: HashMap::new(),
            connections: Semaphore::new(flow::most_connections()).into(),
        }
    }

    /// The model that `settings` name. This checks the settings and sends nothing; a missing key is
    /// an error of the first request.
    pub fn connect(&mut self, settings: &ModelSettings) -> Result<Arc<dyn Model>> {
        Ok(Arc::new(self.endpoint(target(settings)?)))
    }

    fn endpoint(&mut self, target: Target) -> Endpoint {
        let account = Account {
            base_url: target.base.to_string(),
            model: target.model.clone(),
            key_variable: target.key().map(|key| key.variable.clone()),
        };
        let new_flow = || Flow::new(self.connections.clone()).into();
        let flow = self.flows.entry(account).or_insert_with(new_flow);
        Endpoint::new(target, flow.clone(), self.progress.clone())
    }
}

/// The server of a Tinker model. Any other model has none.
pub fn training_server(settings: &ModelSettings) -> Result<Option<TrainingServer>> {
    tinker::server(settings, &variable)
}

/// Checks the model's settings, apart from its key.
pub fn check_settings(settings: &ModelSettings) -> Result<()> {
    match training_server(settings)? {
        Some(_) => Ok(()),
        None => target(settings).map(drop),
    }
}

/// Checks that the model's key is in the environment, if it needs one.
pub fn check_key(settings: &ModelSettings) -> Result<()> {
    match training_server(settings)? {
        Some(server) => server.key.map(drop),
        None => target(settings)?.credentials.map(drop),
    }
}

/// The base URL that the model's requests go to. It holds no credential.
pub fn base_url(settings: &ModelSettings) -> Result<String> {
    match training_server(settings)? {
        Some(server) => Ok(server.base_url),
        None => Ok(target(settings)?.base.into()),
    }
}

/// The most requests that the model will have in flight.
pub fn concurrency(settings: &ModelSettings) -> Result<usize> {
    match training_server(settings)? {
        Some(server) => Ok(server.concurrency),
        None => Ok(target(settings)?.concurrency()),
    }
}

/// Checks the address, the key and the model's name, without paying for a token.
pub async fn doctor(settings: &ModelSettings) -> Finding {
    let result = match target(settings) {
        Ok(target) => doctor::examine(&target).await,
        Err(error) => Err(error),
    };
    Finding::new(bare_name(&settings.name), result)
}

fn target(settings: &ModelSettings) -> Result<Target> {
    Target::new(settings, &variable)
}

/// Reads an environment variable. A blank one is unset.
fn variable(name: &str) -> Option<String> {
    let value = std::env::var(name).ok();
    value.filter(|value| !value.trim().is_empty())
}
