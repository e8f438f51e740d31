//! The core's `Trainer` service, for a model on a Tinker-API server.
//!
//! A server's training run is mutable, and an adapter is not. So each step restores its adapter's
//! saved state in a new training run, updates that once, and saves it as the next adapter's state.
//! A step that breaks off changes no state, and can be taken again from the same one.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use coevo_core::gateway::Gateway;
use coevo_core::service::model::Sampled;
use coevo_core::service::trainer::{Adapter, Lora, Step, StepReport, Trainer, Turn};
use coevo_core::spend::Spent;
use coevo_core::{Error, Result, hash};
use futures::future::try_join_all;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::data::{StepData, cross_entropy};
use super::helper::malformed;
use super::lora::Layers;
use super::model::{TinkerModel, finite, server_seed};
use super::states::{Measured, NamedState, Record, States};
use super::traits::{Metrics, PROBE_RATE, PROBE_TEXT, ROUNDING_WARNING, Traits};
use crate::adapter::peft;
use crate::train::{self, Trajectory, adam};

/// The role whose spend the trainer's work is.
const ROLE: &str = "policy";
/// How many digits of an adapter's name its state has on the server.
const NAME_DIGITS: usize = 16;

pub struct TinkerTrainer {
    model: Arc<TinkerModel>,
    gateway: Arc<Gateway>,
    states: States,
    traits: OnceCell<Traits>,
}

/// The server's answer to one update.
#[derive(Deserialize)]
struct Trained {
    /// By sequence, from before the update. One is null where it is not finite.
    logprobs: Vec<Vec<Option<f32>>>,
    metrics: Metrics,
    is_gradient_finite: bool,
}

/// How a step ended.
enum Taken {
    Saved(Measured),
    NoGradient(Measured),
    Diverged,
}

impl TinkerTrainer {
    /// `gateway` counts what it spends. It records its adapters in `checkpoints`.
    pub fn new(model: Arc<TinkerModel>, gateway: Arc<Gateway>, checkpoints: PathBuf) -> Self {
        let states = model.states.get_or_init(|| States {
            folder: checkpoints,
        });
        Self {
            states: states.clone(),
            model,
            gateway,
            traits: OnceCell::new(),
        }
    }

    async fn call<T: DeserializeOwned>(&self, operation: &str, arguments: Value) -> Result<T> {
        let helper = &self.model.connection().await?.helper;
        helper.call(operation, arguments).await
    }

    /// A new training run with the weights of `state`.
    async fn restore(&self, state: &str, with_optimiser: bool) -> Result<String> {
        let arguments = json!({ "state": state, "with_optimiser": with_optimiser });
        self.call("restore", arguments).await
    }

    async fn discard(&self, run: &str) -> Result<()> {
        self.call("discard", json!({ "run": run })).await
    }

    /// The record of `adapter`, if an earlier attempt got as far as saving its state.
    async fn saved(&self, adapter: &Adapter) -> Result<Option<Record>> {
        let Some(mut record) = self.states.get(adapter)? else {
            return Ok(None);
        };
        if !record.is_saved {
            record.is_saved = self
                .call("has_state", json!({ "state": record.state }))
                .await?;
            self.states.put(adapter, &record)?;
        }
        Ok(record.is_saved.then_some(record))
    }

    /// Saves the training run `run` as the state of `adapter`. The record is written first, so that
    /// the state is found if coevo is killed while the server saves it.
    async fn save(&self, run: &str, adapter: &Adapter, measured: Measured) -> Result<()> {
        let name = format!("coevo-{}", &adapter.0[..NAME_DIGITS]);
        let mut abandoned = Vec::new();
        if let Some(earlier) = self.states.get(adapter)? {
            abandoned = earlier.abandoned;
            abandoned.push(earlier.state);
        }
        let mut record = Record {
            state: format!("tinker://{run}/weights/{name}"),
            is_saved: false,
            abandoned,
            is_exported: false,
            measured,
        };
        self.states.put(adapter, &record)?;
        record.state = self
            .call("save", json!({ "run": run, "name": name }))
            .await?;
        record.is_saved = true;
        self.states.put(adapter, &record)?;
        self.delete(&record.abandoned).await;
        Ok(())
    }

    /// Deletes `states` from the server, and says whether it could. The run can go on if not.
    async fn delete(&self, states: &[String]) -> bool {
        for state in states {
            if let Err(error) = self.call::<()>("release", json!({ "state": state })).await {
                let warning = format!("cannot delete the needless state {state}: {}", error.cause);
                self.model.progress.warn(&warning);
                return false;
            }
        }
        true
    }

    async fn make_first(&self, adapter: &Adapter, lora: &Lora, seed: u64) -> Result<()> {
        if self.saved(adapter).await?.is_some() {
            return Ok(());
        }
        let run = match self.model.state(None).await? {
            Some(state) => self.restore(&state, false).await?,
            None => {
                let layers = Layers::of(lora)?;
                let seed = server_seed(seed);
                let arguments = json!({ "rank": lora.rank, "seed": seed, "layers": layers });
                self.call("create", arguments).await?
            }
        };
        self.save(&run, adapter, Measured::default()).await
    }

    /// Pays for `tokens`, and updates `run` once on `data`, which has so many.
    async fn train(&self, run: &str, data: &[Value], tokens: u64, adam: Value) -> Result<Trained> {
        let spent = Spent {
            requests: 1,
            trained_tokens: tokens,
            ..Spent::default()
        };
        let key = format!("training/{}", hash::of(&(run, data)));
        if let Err(stop) = self.gateway.prepay(ROLE, &key, spent).await {
            self.discard(run).await?;
            return Err(stop);
        }
        let arguments = json!({ "run": run, "data": data, "adam": adam });
        self.call("train", arguments).await
    }

    /// Finds the server's traits, on a copy of `state`.
    async fn probe(&self, state: &str) -> Result<Traits> {
        let tokens = self.model.connection().await?.chat.encode(PROBE_TEXT)?;
        let predicted = tokens.len().saturating_sub(1);
        let run = self.restore(state, false).await?;
        let update_with = async |weight: f32| -> Result<_> {
            let data = [cross_entropy(&tokens, &vec![weight; predicted])];
            let adam = json!({ "learning_rate": PROBE_RATE });
            let trained = self.train(&run, &data, predicted as u64, adam).await?;
            Ok(trained.metrics)
        };
        let traits = Traits::of(update_with(1.0).await?, update_with(2.0).await?);
        self.discard(&run).await?;
        tracing::info!(?traits, "probed the training server");
        if traits.rounds_settings {
            self.model.progress.warn(ROUNDING_WARNING);
        }
        Ok(traits)
    }

    /// One attempt at `step`, whose result is the adapter `next`.
    async fn attempt(&self, step: &Step, data: &StepData, next: &Adapter) -> Result<Taken> {
        if let Some(record) = self.saved(next).await? {
            tracing::info!(adapter = next.0, "the server has taken this step already");
            return Ok(Taken::Saved(record.measured));
        }
        let state = self.states.require(&step.adapter)?.state;
        let traits = self.traits.get_or_try_init(|| self.probe(&state)).await?;

        let run = self.restore(&state, true).await?;
        let sequences = data.for_server(traits.reduction);
        let adam = traits.adam_parameters(&step.optimiser);
        let trained = self.train(&run, &sequences, data.tokens(), adam).await?;
        let loss = data.loss(&trained.logprobs)?;
        let measured = Measured {
            loss: loss.value,
            gradient_norm: trained.metrics.gradient_norm,
            tokens: loss.tokens,
        };
        if !loss.value.is_finite() || !trained.is_gradient_finite {
            self.discard(&run).await?;
            return Ok(Taken::Diverged);
        }
        // With a zero gradient, only the optimiser's momentum has moved the weights.
        if !loss.has_gradient {
            self.discard(&run).await?;
            return Ok(Taken::NoGradient(measured));
        }
        self.save(&run, next, measured).await?;
        Ok(Taken::Saved(measured))
    }

    async fn score_one(&self, state: Option<&str>, turn: &Trajectory) -> Result<Sampled> {
        let arguments = json!({ "state": state, "tokens": turn.tokens });
        let logprobs: Vec<Option<f32>> = self.model.infer("score", arguments).await?;
        if logprobs.len() != turn.tokens.len() {
            return Err(malformed("compute_logprobs"));
        }
        Ok(Sampled {
            tokens: turn.scored().to_vec(),
            logprobs: finite(&logprobs[turn.prompt_len..])?,
            temperature: 1.0,
        })
    }

    /// The folder with the weights of `adapter`. They are downloaded once, so that a later resume
    /// does not need the server for them.
    async fn download(&self, adapter: &Adapter, state: &str) -> Result<PathBuf> {
        let folder = self.states.weights_folder(adapter);
        if !folder.exists() {
            let whole_path = std::path::absolute(&folder).unwrap_or_else(|_| folder.clone());
            let arguments = json!({ "state": state, "folder": whole_path.to_string_lossy() });
            let progress = &self.model.progress;
            progress.bar("downloading the adapter", 0, 1);
            let downloaded = self
                .model
                .retrying(|| self.call::<()>("download", arguments.clone()))
                .await;
            progress.bar("downloading the adapter", 1, 1);
            downloaded?;
        }
        Ok(folder)
    }
}

#[async_trait]
impl Trainer for TinkerTrainer {
    async fn start(&self, lora: &Lora, seed: u64) -> Result<Adapter> {
        if !self.model.connection().await?.is_trainable {
            let cause = format!("the server does not train `{}`", self.model.served_name());
            return Err(Error::input(cause).hint("name a model that it trains"));
        }
        if self.model.settings().adapter.is_none() {
            let description = super::describe_lora(lora)?;
            self.model
                .progress
                .say(&format!("The policy is {description}."));
        }
        let adapter = Adapter(hash::of(&(self.model.served_name(), lora, seed)));
        let make = || self.make_first(&adapter, lora, seed);
        self.model.retrying(make).await?;
        Ok(adapter)
    }

    async fn score(&self, adapter: Option<&Adapter>, turns: &[Turn]) -> Result<Vec<Sampled>> {
        let chat = &self.model.connection().await?.chat;
        let trajectories = Trajectory::all(turns, chat, self.model.settings().thinking)?;
        let state = self.model.state(adapter).await?;
        // The SDK scores a text by sampling one token after it.
        let spent = Spent {
            requests: turns.len() as u64,
            input_tokens: trajectories.iter().map(|it| it.tokens.len() as u64).sum(),
            output_tokens: turns.len() as u64,
            ..Spent::default()
        };
        let key = format!("scoring/{}", hash::of(&(adapter, turns)));
        self.gateway.prepay(ROLE, &key, spent).await?;
        let score = |turn| self.score_one(state.as_deref(), turn);
        try_join_all(trajectories.iter().map(score)).await
    }

    async fn step(&self, step: &Step) -> Result<StepReport> {
        let started = Instant::now();
        adam::check(&step.optimiser)?;
        let chat = &self.model.connection().await?.chat;
        let turns = train::trajectories(chat, self.model.settings().thinking, step)?;
        let data = StepData::new(step.objective, turns);
        let next = Adapter(hash::of(step));
        let taken = if data.is_empty() {
            Taken::NoGradient(Measured::default())
        } else {
            self.model
                .retrying(|| self.attempt(step, &data, &next))
                .await?
        };
        let (adapter, measured) = match taken {
            Taken::Saved(measured) => (next, measured),
            Taken::NoGradient(measured) => (step.adapter.clone(), measured),
            Taken::Diverged => return Err(train::diverged()),
        };
        let updated = adapter != step.adapter;
        tracing::info!(
            from = step.adapter.0,
            to = adapter.0,
            objective = ?step.objective,
            tokens = data.tokens(),
            loss = measured.loss,
            updated,
            seconds = started.elapsed().as_secs_f64(),
            "training step on a server"
        );
        Ok(StepReport {
            adapter,
            loss: measured.loss,
            gradient_norm: measured.gradient_norm.unwrap_or(f64::NAN),
            entropy: f64::NAN,
            tokens: measured.tokens,
            updated,
            // The server's weights cannot be compared, so this follows from the gradient and the rate.
            parameters_changed: updated && step.optimiser.learning_rate > 0.0,
        })
    }

    async fn release(&self, adapter: &Adapter) -> Result<()> {
        let Some(record) = self.states.get(adapter)? else {
            return Ok(());
        };
        self.states.remove_weights(adapter);
        if record.is_exported {
            return Ok(());
        }
        // If this fails, the record stays and a resume tries again.
        if self
            .delete(&[record.abandoned, vec![record.state]].concat())
            .await
        {
            self.states.remove(adapter)?;
        }
        Ok(())
    }

    async fn export(&self, adapter: &Adapter, folder: &Path) -> Result<()> {
        let mut record = self.states.require(adapter)?;
        record.is_exported = true;
        self.states.put(adapter, &record)?;
        let named = NamedState {
            model: self.model.served_name().into(),
            state: record.state,
        };
        named.write(folder)?;
        match self.download(adapter, &named.state).await {
            Ok(downloaded) => {
                for name in [peft::CONFIG, peft::WEIGHTS] {
                    let copy = folder.join(name);
                    fs::copy(downloaded.join(name), &copy)
                        .map_err(|e| Error::unwritable(&copy, e))?;
                }
            }
            Err(Error { cause, .. }) => self.model.progress.warn(&format!(
                "`adapter/` names the state on the server, and has no weights until a resume can \
                 download them: {cause}"
            )),
        }
        Ok(())
    }

    fn remote_state(&self, adapter: &Adapter) -> Result<Option<String>> {
        Ok(Some(self.states.require(adapter)?.state))
    }
}
