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
use coevo_core::service::trainer::{Adapter, Lora, Optimiser, Step, StepReport, Trainer, Turn};
use coevo_core::spend::Spent;
use coevo_core::{Error, Result, hash};
use futures::future::try_join_all;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::data::{Reduction, StepData, cross_entropy};
use super::helper::malformed;
use super::lora::Layers;
use super::model::{TinkerModel, finite, server_seed};
use super::states::{Measured, NamedState, Record, States};
use crate::adapter::peft;
use crate::train::{self, Trajectory, adam};

/// The role whose spend the trainer's work is.
const ROLE: &str = "policy";
/// How many digits of an adapter's name its state has on the server.
const NAME_DIGITS: usize = 16;
/// What shows how a server combines losses. Any text of a few tokens would do.
const PROBE_TEXT: &str = "1 2";

pub struct TinkerTrainer {
    model: Arc<TinkerModel>,
    gateway: Arc<Gateway>,
    states: States,
    reduction: OnceCell<Reduction>,
}

/// The server's answer to one update.
#[derive(Deserialize)]
struct Trained {
    /// By sequence, from before the update. One is null where it is not finite.
    logprobs: Vec<Vec<Option<f32>>>,
    /// Null where the server reports none.
    gradient_norm: Option<f64>,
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
            reduction: OnceCell::new(),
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
        let mut record = Record {
            state: format!("tinker://{run}/weights/{name}"),
            is_saved: false,
            measured,
        };
        self.states.put(adapter, &record)?;
        record.state = self
            .call("save", json!({ "run": run, "name": name }))
            .await?;
        record.is_saved = true;
        self.states.put(adapter, &record)
    }

    async fn make_first(&self, adapter: &Adapter, lora: &Lora, seed: u64) -> Result<()> {
        if self.saved(adapter).await?.is_some() {
            return Ok(());
        }
        let run = match self.model.state(None).await? {
            Some(state) => self.restore(&state, false).await?,
            None => {
                let description = super::describe_lora(lora)?;
                self.model
                    .progress
                    .say(&format!("The policy is {description}."));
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

    /// Finds out how the server combines losses, on a copy of `state`. If it averages them, doubling
    /// the weights does not double the gradient.
    async fn probe_reduction(&self, state: &str) -> Result<Reduction> {
        let tokens = self.model.connection().await?.chat.encode(PROBE_TEXT)?;
        let predicted = tokens.len().saturating_sub(1);
        let run = self.restore(state, false).await?;
        let norm_with = async |weight: f32| -> Result<_> {
            let data = [cross_entropy(&tokens, &vec![weight; predicted])];
            let adam = json!({ "learning_rate": 0.0 });
            let trained = self.train(&run, &data, predicted as u64, adam).await?;
            Ok(trained.gradient_norm)
        };
        let reduction = match (norm_with(1.0).await?, norm_with(2.0).await?) {
            (Some(single), Some(double)) if double < 1.5 * single => Reduction::Mean,
            _ => Reduction::Sum,
        };
        self.discard(&run).await?;
        tracing::info!(?reduction, "found how the server combines losses");
        Ok(reduction)
    }

    /// One attempt at `step`, whose result is the adapter `next`.
    async fn attempt(&self, step: &Step, data: &StepData, next: &Adapter) -> Result<Taken> {
        if let Some(record) = self.saved(next).await? {
            tracing::info!(adapter = next.0, "the server has taken this step already");
            return Ok(Taken::Saved(record.measured));
        }
        let state = self.states.state(&step.adapter)?;
        let probe = || self.probe_reduction(&state);
        let reduction = *self.reduction.get_or_try_init(probe).await?;

        let run = self.restore(&state, true).await?;
        let sequences = data.for_server(reduction);
        let adam = adam_parameters(&step.optimiser);
        let trained = self.train(&run, &sequences, data.tokens(), adam).await?;
        let loss = data.loss(&trained.logprobs)?;
        let measured = Measured {
            loss: loss.value,
            gradient_norm: trained.gradient_norm,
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
        let score = || self.call("score", arguments.clone());
        let logprobs: Vec<Option<f32>> = self.model.retrying(score).await?;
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
            let downloaded = self.call::<()>("download", arguments).await;
            progress.bar("downloading the adapter", 1, 1);
            downloaded?;
        }
        Ok(folder)
    }
}

/// The SDK's `AdamParams`.
fn adam_parameters(optimiser: &Optimiser) -> Value {
    let (beta1, beta2) = optimiser.betas;
    json!({
        "learning_rate": optimiser.learning_rate,
        "beta1": beta1,
        "beta2": beta2,
        "eps": adam::EPSILON,
        "weight_decay": optimiser.weight_decay,
        // To the API, 0 means no limit.
        "grad_clip_norm": if optimiser.clip.is_finite() { optimiser.clip } else { 0.0 },
    })
}

#[async_trait]
impl Trainer for TinkerTrainer {
    async fn start(&self, lora: &Lora, seed: u64) -> Result<Adapter> {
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
        let Some(Record { state, .. }) = self.states.get(adapter)? else {
            return Ok(());
        };
        match self.call("release", json!({ "state": state })).await {
            Ok(()) => self.states.remove(adapter),
            // The record stays, so a resume tries again.
            Err(Error { cause, .. }) => {
                let warning = format!("cannot delete the needless state {state}: {cause}");
                self.model.progress.warn(&warning);
                Ok(())
            }
        }
    }

    async fn export(&self, adapter: &Adapter, folder: &Path) -> Result<()> {
        let named = NamedState {
            model: self.model.served_name().into(),
            state: self.states.state(adapter)?,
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
                "`adapter/` names the state on the server, and has no weights: {cause}"
            )),
        }
        Ok(())
    }

    fn remote_state(&self, adapter: &Adapter) -> Result<Option<String>> {
        self.states.state(adapter).map(Some)
    }
}
