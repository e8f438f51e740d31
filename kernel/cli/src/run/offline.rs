//! The trainer of a replay, where every step must come from the journal.

use std::path::Path;

use async_trait::async_trait;
use coevo_core::service::model::Sampled;
use coevo_core::service::trainer::{Adapter, Lora, Step, StepReport, Trainer, Turn};
use coevo_core::{Error, Result};

pub struct NoTrainer;

fn unstored<T>() -> Result<T> {
    Err(Error::stopped("the journal holds no more training"))
}

#[async_trait]
impl Trainer for NoTrainer {
    async fn start(&self, _: &Lora, _: u64) -> Result<Adapter> {
        unstored()
    }

    async fn score(&self, _: Option<&Adapter>, _: &[Turn]) -> Result<Vec<Sampled>> {
        unstored()
    }

    async fn step(&self, _: &Step) -> Result<StepReport> {
        unstored()
    }

    async fn release(&self, _: &Adapter) -> Result<()> {
        Ok(())
    }

    async fn export(&self, _: &Adapter, _: &Path) -> Result<()> {
        unstored()
    }
}
