//! A coding agent's `try`: the one tool that its sandbox is granted.
//!
//! A guest's tools may outlive any search, so they cannot borrow one. This tool only passes each
//! call to the search, which waits for calls beside the guest.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use coevo_core::abi::{Answer, HostError};
use coevo_core::service::sandbox::{Answered, Halt};
use coevo_core::{Error, Limits, Result, dispatch};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokio::sync::{mpsc, oneshot};

use crate::search::agent::tools::Tools;

pub const TOOL: &str = "try";

/// The arguments of the tool.
#[derive(Deserialize)]
struct Trial {
    /// The whole text of each file that the agent has changed or added.
    files: BTreeMap<String, String>,
    /// The labels of training items.
    items: Vec<String>,
}

struct Pending {
    trial: Trial,
    answer: oneshot::Sender<Result<Value, String>>,
}

/// The guest's end.
pub struct Requests(mpsc::UnboundedSender<Pending>);

/// The search's end.
pub struct Trials(mpsc::UnboundedReceiver<Pending>);

impl Trials {
    pub fn open() -> (Arc<Requests>, Self) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Arc::new(Requests(sender)), Self(receiver))
    }

    /// Runs each trial that the guest asks for. It returns only an error that ends the search.
    pub async fn serve(&mut self, tools: &mut Tools<'_>) -> Error {
        while let Some(Pending { trial, answer }) = self.0.recv().await {
            match run(&trial, tools).await {
                // The guest may have ended meanwhile.
                Ok(result) => drop(answer.send(result)),
                Err(error) => return error,
            }
        }
        std::future::pending().await
    }
}

/// What the agent is told of `trial`, and its traces. The inner error is the agent's to mend.
async fn run(trial: &Trial, tools: &mut Tools<'_>) -> Result<Result<Value, String>> {
    if let Err(fault) = tools.overwrite(&trial.files) {
        return Ok(Err(fault));
    }
    let text = match tools.run_trial(&trial.items).await? {
        Ok(text) => text,
        Err(fault) => return Ok(Err(fault)),
    };
    let folder = format!("trials/{}", tools.trials);
    let traces = tools.files.texts(&folder, usize::MAX).await?;
    Ok(Ok(json!({"text": text, "files": traces})))
}

#[async_trait]
impl dispatch::Tools for Requests {
    async fn call(&self, _: &str, args: Map<String, Value>, _: Limits) -> Result<Answered, Halt> {
        let Ok(trial) = Trial::deserialize(Value::Object(args)) else {
            let fault = "a trial takes `files` and `items`";
            return Ok(Err(HostError::Invalid(fault.into())).into());
        };
        let (answer, answered) = oneshot::channel();
        // If the search has gone, so has `answer`, which the next line finds.
        let _ = self.0.send(Pending { trial, answer });
        let gone = |_| Error::stopped("nothing waits for this guest any more");
        let result = answered.await.map_err(gone)?;
        Ok(result.map(Answer::Tool).map_err(HostError::Failed).into())
    }
}
