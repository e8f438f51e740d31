//! The only way to a task's services: by name, through the journal.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

use crate::abi::{HostError, ServiceRequest};
use crate::service::journal::{Entry, Journal, Scratch};
use crate::service::web::{ServiceAnswer, WebService};
use crate::{Error, Result, hash, lock, text};

/// The name under which a scorer in the user's own process is a service. No task can write it.
pub const SCORE_FUNCTION: &str = "score function";

/// A service's stored answer. The request is only in its key, as a hash, since it may hold answers.
#[derive(Clone, Serialize, Deserialize)]
pub struct ServiceExchange {
    /// It starts with the hash of the item that the request was made for.
    pub label: String,
    pub answer: ServiceAnswer,
}

impl Entry for ServiceExchange {
    const KIND: &'static str = "service-exchange";
}

pub struct WebServices {
    /// A service is unset in a replay, where only stored replies answer.
    by_name: BTreeMap<String, Option<Arc<dyn WebService>>>,
    journal: Arc<dyn Journal>,
    /// Held while an answer is stored, so that the first one for a key is the only one ever used.
    storing: Mutex<()>,
}

impl Default for WebServices {
    fn default() -> Self {
        Self::new(BTreeMap::new(), Arc::new(Scratch::default()))
    }
}

impl WebServices {
    pub fn new(
        by_name: BTreeMap<String, Option<Arc<dyn WebService>>>,
        journal: Arc<dyn Journal>,
    ) -> Self {
        Self {
            by_name,
            journal,
            storing: Mutex::new(()),
        }
    }

    /// The answer to `request`. The same request under the same label always has the same one.
    pub async fn send(&self, request: &ServiceRequest, label: String) -> Result<ServiceAnswer> {
        let name = &request.service;
        let Some(service) = self.by_name.get(name) else {
            let name = text::cut(name, crate::dispatch::QUOTED_NAME_BYTES);
            return Ok(Err(HostError::Denied(format!(
                "the task has no service `{name}`; add it under `[services]`"
            ))));
        };
        let key = hash::of(&(&label, request));
        if let Some(stored) = self.journal.get::<ServiceExchange>(&key)? {
            return Ok(stored.answer);
        }
        let Some(service) = service else {
            return Err(Error::stopped(format!(
                "the journal lacks a reply of the service `{name}`"
            )));
        };
        let answer = service.send(request).await?;

        let _storing = lock(&self.storing);
        if let Some(first) = self.journal.get::<ServiceExchange>(&key)? {
            return Ok(first.answer);
        }
        let exchange = ServiceExchange { label, answer };
        self.journal.put(&key, &exchange)?;
        Ok(exchange.answer)
    }
}
