//! Chooses the template, if any, that a Python guest is forked from.
//!
//! A template is a confined Python that has imported packages. It is made when a guest first needs
//! it. Whenever there is no template that fits, the guest starts cold, as a new Python.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use coevo_core::lock;
use tokio::sync::Semaphore;

use super::os::Template;
use super::spares::Spares;
use super::spec::ProcessSpec;
use crate::Isolation;
use crate::recent::Recent;
use crate::task::blocking_on_guest_threads;

/// How many templates are kept.
const MAX_TEMPLATES: usize = 8;
/// How many recipes solvers and tools get in all. A harness writes its solvers as it runs, so it
/// could otherwise have any number of templates made, at no cost to its budget.
const MAX_NESTED_RECIPES: usize = 5;

/// All that a template is told. None of it is an item's, and no word of it is a guest's.
#[derive(Clone, PartialEq)]
pub struct Recipe {
    /// Its process, which can read what its guests can.
    pub spec: ProcessSpec,
    /// The folders to import from.
    pub packages: Vec<String>,
    /// The variables to set before it imports `modules`.
    pub variables: BTreeMap<String, String>,
    pub modules: BTreeSet<String>,
}

/// What a guest needs of a template.
pub struct Wanted {
    pub recipe: Recipe,
    /// The names of the guest's own modules, which no module of the template may have.
    pub own_modules: BTreeSet<String>,
    /// Whether the guest is a solver or a tool.
    pub is_nested: bool,
}

/// The recent templates. A recipe has none if it has failed.
pub struct Templates {
    recent: Recent<Recipe, Option<Arc<Spares>>>,
    /// The recipes that solvers and tools have been given.
    of_nested: Mutex<Vec<Recipe>>,
    /// No budget covers a template's imports, so only one template starts at a time.
    starting: Semaphore,
}

impl Templates {
    pub fn new() -> Self {
        Self {
            recent: Recent::new(MAX_TEMPLATES),
            of_nested: Mutex::default(),
            starting: Semaphore::new(1),
        }
    }

    /// The template to fork from and its spares, unless the guest must start cold.
    pub async fn get(&self, isolation: Isolation, wanted: &Wanted) -> Option<Arc<Spares>> {
        // One that has worked and then died, as by a signal, is made again.
        let has_died =
            |it: &Option<Arc<Spares>>| it.as_ref().is_some_and(|it| it.template.has_died());
        self.recent.forget(has_died);
        if wanted.is_nested && !self.admit_nested(&wanted.recipe) {
            return None;
        }
        let slot = self.recent.get(wanted.recipe.clone());
        let spares = slot.get_or_init(async || {
            let _turn = self.starting.acquire().await;
            start(isolation, wanted.recipe.clone()).await
        });
        let spares = spares.await.clone()?;
        spares
            .template
            .can_fork(&wanted.own_modules)
            .then_some(spares)
    }

    fn admit_nested(&self, recipe: &Recipe) -> bool {
        let mut admitted = lock(&self.of_nested);
        if !admitted.contains(recipe) && admitted.len() < MAX_NESTED_RECIPES {
            admitted.push(recipe.clone());
        }
        admitted.contains(recipe)
    }
}

async fn start(isolation: Isolation, recipe: Recipe) -> Option<Arc<Spares>> {
    let modules = Vec::from_iter(recipe.modules.iter().cloned()).join(" ");
    let spec = recipe.spec.clone();
    match blocking_on_guest_threads(move || Template::start(isolation, &recipe)).await {
        Ok(template) => {
            tracing::info!(modules, "a template is ready");
            Some(Arc::new(Spares::new(template, spec)))
        }
        Err(error) => {
            let cause = error.cause;
            tracing::info!(modules, cause, "there is no template, so guests start cold");
            None
        }
    }
}
