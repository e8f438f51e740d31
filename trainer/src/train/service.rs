//! The trainer that the search sees.

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use coevo_core::service::model::Sampled;
use coevo_core::service::trainer::{Adapter, Lora, Step, StepReport, Trainer, Turn};
use coevo_core::{Error, Result};

use super::{Adam, Trajectory, adam};
use crate::adapter::store::Store;
use crate::adapter::{Shape, Weights, peft};
use crate::local::{Engine, Seat};
use crate::{failed, memory};

#[derive(Clone)]
pub struct LocalTrainer {
    pub seat: Arc<Seat>,
    pub store: Store,
}

impl LocalTrainer {
    /// Does `work` off the async threads, once the model is loaded.
    async fn with_engine<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self, &Engine) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (this, engine) = (self.clone(), self.seat.engine().await?);
        engine
            .clone()
            .training
            .run(move || work(&this, &engine))
            .await
    }

    fn take_step(&self, engine: &Engine, step: &Step) -> Result<StepReport> {
        adam::check(&step.optimiser)?;
        let (config, signal) = (
            &engine.decoder.config,
            super::signal(&engine.chat, self.seat.settings.thinking, step)?,
        );
        let (mut weights, mut adam) = self.store.load(&step.adapter, config)?;
        let kept = |rows| memory::kept_layers(config, rows);
        let loss = super::loss(&engine.decoder, &weights, step.objective, &signal, kept)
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
            return Err(
                Error::outage("training diverged: the loss or its gradient is not finite")
                    .hint("lower the learning rate"),
            );
        } else if report.gradient_norm > 0.0 {
            let before = weights.values.clone();
            adam.step(&mut weights.values, &loss.gradient, &step.optimiser);
            report.adapter = self.store.save(&weights, &adam)?;
            (report.updated, report.parameters_changed) = (true, weights.values != before);
        }
        Ok(report)
    }
}

#[async_trait]
impl Trainer for LocalTrainer {
    async fn start(&self, lora: &Lora, seed: u64) -> Result<Adapter> {
        let lora = lora.clone();
        self.with_engine(move |this, engine| {
            let config = &engine.decoder.config;
            let weights = match &this.seat.settings.adapter {
                Some(folder) => peft::read(folder, config)?,
                None => Weights::random(config, Shape::new(config, &lora)?, seed),
            };
            this.store.save(&weights, &Adam::new(weights.values.len()))
        })
        .await
    }

    async fn score(&self, adapter: Option<&Adapter>, turns: &[Turn]) -> Result<Vec<Sampled>> {
        let adapter = self.seat.attach(adapter).await?;
        let turns = turns.to_vec();
        self.with_engine(move |this, engine| {
            let updates = adapter.as_ref().map(|adapter| &adapter.updates);
            let trajectories = Trajectory::all(&turns, &engine.chat, this.seat.settings.thinking)?;
            super::score(&engine.decoder, updates, &trajectories).map_err(failed)
        })
        .await
    }

    async fn step(&self, step: &Step) -> Result<StepReport> {
        let step = step.clone();
        self.with_engine(move |this, engine| this.take_step(engine, &step))
            .await
    }

    async fn release(&self, adapter: &Adapter) -> Result<()> {
        self.store.remove(adapter)
    }

    async fn export(&self, adapter: &Adapter, folder: &Path) -> Result<()> {
        let (adapter, folder) = (adapter.clone(), folder.to_owned());
        self.with_engine(move |this, engine| {
            let config = &engine.decoder.config;
            peft::write(
                &folder,
                &this.store.load(&adapter, config)?.0,
                config,
                this.seat.origin(),
            )
        })
        .await
    }
}
