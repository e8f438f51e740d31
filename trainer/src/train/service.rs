//! The core's `Trainer` service, for a local model.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use coevo_core::Result;
use coevo_core::service::model::Sampled;
use coevo_core::service::trainer::{Adapter, Lora, Step, StepReport, Trainer, Turn};

use super::{Adam, Trajectory, adam};
use crate::adapter::store::{Store, TrainingState};
use crate::adapter::{Shape, Weights, peft};
use crate::decoder::LoraLayers;
use crate::engine::Engine;
use crate::failed;
use crate::local::LocalModel;

#[derive(Clone)]
pub struct LocalTrainer {
    pub model: Arc<LocalModel>,
    pub store: Store,
}

impl LocalTrainer {
    /// Does `work` on the model's training thread, once the model is loaded.
    async fn with_engine<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self, &Engine) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let this = self.clone();
        let engine = self.model.engine().await?;
        engine
            .clone()
            .training
            .run(move || work(&this, &engine))
            .await
    }

    /// `lora` is the step's adapter, ready to run.
    fn take_step(&self, engine: &Engine, step: &Step, lora: &LoraLayers) -> Result<StepReport> {
        let started = Instant::now();
        adam::check(&step.optimiser)?;
        let decoder = &engine.decoder;
        let trajectories = super::trajectories(&engine.chat, self.model.settings.thinking, step)?;
        let state = self.store.load(&step.adapter, &decoder.config)?;
        let plan = super::plan_for(decoder, &trajectories)?;
        let kept_layers = |rows| plan.kept_layers(rows);
        let loss = super::loss_with(decoder, lora, step.objective, &trajectories, kept_layers)
            .map_err(failed)?;
        let mut report = StepReport {
            adapter: step.adapter.clone(),
            loss: loss.value,
            gradient_norm: adam::norm(&loss.gradient),
            entropy: loss.entropy / loss.tokens.max(1) as f64,
            tokens: loss.tokens,
            updated: false,
            parameters_changed: false,
        };
        if !(report.loss + report.gradient_norm).is_finite() {
            return Err(super::diverged());
        }
        // With a zero gradient the optimiser is skipped, or its momentum would move the weights.
        if report.gradient_norm > 0.0 {
            self.store.forget(&step.adapter);
            let mut state = Arc::unwrap_or_clone(state);
            report.parameters_changed = state.adam.step(
                &mut state.weights.values,
                &loss.gradient,
                report.gradient_norm,
                &step.optimiser,
            );
            report.adapter = self.store.save(state)?;
            report.updated = true;
        }
        tracing::info!(
            from = step.adapter.0,
            to = report.adapter.0,
            objective = ?step.objective,
            trajectories = trajectories.len(),
            tokens = report.tokens,
            loss = report.loss,
            gradient_norm = report.gradient_norm,
            updated = report.updated,
            seconds = started.elapsed().as_secs_f64(),
            "training step"
        );
        Ok(report)
    }
}

#[async_trait]
impl Trainer for LocalTrainer {
    async fn start(&self, lora: &Lora, seed: u64) -> Result<Adapter> {
        let lora = lora.clone();
        self.with_engine(move |this, engine| {
            let config = &engine.decoder.config;
            let weights = match &this.model.settings.adapter {
                Some(folder) => peft::read(folder, config)?,
                None => Weights::random(config, Shape::new(config, &lora)?, seed),
            };
            let adam = Adam::new(weights.values.len());
            this.store.save(TrainingState { weights, adam })
        })
        .await
    }

    async fn score(&self, adapter: Option<&Adapter>, turns: &[Turn]) -> Result<Vec<Sampled>> {
        let adapter = self.model.adapter(adapter).await?;
        let turns = turns.to_vec();
        self.with_engine(move |this, engine| {
            let lora = adapter.as_ref().map(|adapter| &adapter.layers);
            let trajectories = Trajectory::all(&turns, &engine.chat, this.model.settings.thinking)?;
            super::plan_for(&engine.decoder, &trajectories)?;
            super::score(&engine.decoder, lora, &trajectories).map_err(failed)
        })
        .await
    }

    async fn step(&self, step: &Step) -> Result<StepReport> {
        // The samples were usually drawn with this adapter, so it is ready to run already.
        let adapter = self.model.trained_adapter(&step.adapter).await?;
        let step = step.clone();
        self.with_engine(move |this, engine| this.take_step(engine, &step, &adapter.layers))
            .await
    }

    async fn release(&self, adapter: &Adapter) -> Result<()> {
        self.store.remove(adapter)
    }

    async fn export(&self, adapter: &Adapter, folder: &Path) -> Result<()> {
        let adapter = adapter.clone();
        let folder = folder.to_owned();
        self.with_engine(move |this, engine| {
            let config = &engine.decoder.config;
            let state = this.store.load(&adapter, config)?;
            peft::write(&folder, &state.weights, config, this.model.origin())
        })
        .await
    }
}
