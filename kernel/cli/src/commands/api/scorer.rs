//! The scorer of a caller of the Python API, which runs in that caller's process.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;
use coevo_core::abi::{HostError, ServiceReply, ServiceRequest};
use coevo_core::service::web::{ServiceAnswer, WebService};
use coevo_core::{Error, Result, lock};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::oneshot;

/// The caller's answer to the request with this `id`.
#[derive(Deserialize)]
pub struct Scored {
    id: u64,
    /// What the scorer returned as JSON, or why it could not score the output.
    answer: Result<String, String>,
}

#[derive(Default)]
pub struct Scorer {
    next_id: AtomicU64,
    waiting: Mutex<HashMap<u64, oneshot::Sender<Scored>>>,
}

impl Scorer {
    pub fn deliver(&self, scored: Scored) {
        if let Some(sender) = lock(&self.waiting).remove(&scored.id) {
            // The item may have been given up meanwhile.
            let _ = sender.send(scored);
        }
    }
}

#[async_trait]
impl WebService for Scorer {
    async fn send(&self, request: &ServiceRequest) -> Result<ServiceAnswer> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let (sender, receiver) = oneshot::channel();
        lock(&self.waiting).insert(id, sender);
        super::send(&json!({"score": request.body, "id": id}));
        let gone = |_| Error::outage("the scorer's process has gone");
        let reply = |text| ServiceReply {
            text,
            ..ServiceReply::default()
        };
        let answer = receiver.await.map_err(gone)?.answer;
        Ok(answer.map(reply).map_err(HostError::Failed))
    }
}
