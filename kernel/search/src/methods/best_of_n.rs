//! Best-of-n, the baseline: independent edits of the initial harness, of which the best wins.

use async_trait::async_trait;
use coevo_core::Result;

use super::SearchMethod;
use crate::estimate::{Counter, Work};
use crate::search::{Attempts, Node, Scope, Search};

/// The method has no settings of its own.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings;

#[async_trait]
impl SearchMethod for Settings {
    fn plan(&self, shared: &crate::Settings, _trainable: bool) -> Vec<String> {
        let batch = shared.batch;
        vec![format!("each edits the initial harness, {batch} at a time")]
    }

    fn work(&self, counter: &Counter<'_>) -> Result<Work> {
        Ok(counter.plain_search(counter.budget(), 1.0))
    }

    async fn run(&self, search: &Search, root: Node) -> Result<()> {
        // An edit that learned from another would not be independent of it.
        let scope = Scope {
            attempts: Attempts::None,
            ..search.scope()
        };
        while search.has_budget() {
            search.take_added().await?;
            let mut edits = Vec::new();
            for id in search.take_ids(search.settings.batch)? {
                let view = search.view_for(id, &root, &scope).await?;
                edits.push(search.edit_request(id, &view)?);
            }
            for child in search.propose(edits).await? {
                search.commit(&child)?;
            }
        }
        Ok(())
    }
}
