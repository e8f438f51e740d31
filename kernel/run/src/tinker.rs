//! Joins the parts of a Tinker model: its server and key, the SDK's packages, and the trainer.

use std::sync::Arc;

use async_trait::async_trait;
use coevo_core::service::model::ModelSettings;
use coevo_core::service::progress::Progress;
use coevo_core::{Error, Result};
use coevo_sandbox::{HelperPackages, InstalledHelper};
use coevo_trainer::tinker::{self, Installer, Sdk, TinkerModel};

use crate::Task;
use crate::services::cache;
use crate::task::is_tinker;

const PACKAGES: HelperPackages = HelperPackages {
    title: "the Tinker SDK",
    requirements: tinker::REQUIREMENTS,
    oldest_minor: tinker::OLDEST_PYTHON_MINOR,
};

/// Installs the SDK in the user's cache.
struct InCache(Arc<dyn Progress>);

#[async_trait]
impl Installer for InCache {
    async fn install(&self) -> Result<Sdk> {
        let cache = cache()?;
        let progress = self.0.clone();
        let installing = tokio::task::spawn_blocking(|| PACKAGES.install(cache, progress));
        let InstalledHelper { python, packages } = installing.await??;
        Ok(Sdk { python, packages })
    }
}

/// The model that `settings` name, unless that is not a Tinker model. It connects on its first call.
pub(crate) fn model(
    settings: &ModelSettings,
    progress: &Arc<dyn Progress>,
) -> Result<Option<Arc<TinkerModel>>> {
    let Some(server) = coevo_endpoints::training_server(settings)? else {
        return Ok(None);
    };
    let installer = Box::new(InCache(progress.clone()));
    let model = TinkerModel::new(settings, server, installer, progress.clone());
    Ok(Some(Arc::new(model)))
}

/// Refuses to train the policy of `task` on a server if the adapter cannot be made there, or if
/// the spend would leave the training out.
pub(crate) fn check_training(task: &Task) -> Result<()> {
    let policy = task.trainable_policy().filter(is_tinker);
    let (Some(policy), Some(lora)) = (policy, task.file.search.lora()) else {
        return Ok(());
    };
    tinker::check_lora(&lora)?;
    if policy.prices.is_some_and(|prices| prices.train.is_none()) {
        let cause = "`models.policy` is trained on a server, and its `prices` have no `train`";
        return Err(Error::input(cause).hint(
            "add the dollars for a million trained tokens, as in \
             `prices = { input = 0.5, output = 2.0, train = 2.0 }`; 0 if free",
        ));
    }
    Ok(())
}
