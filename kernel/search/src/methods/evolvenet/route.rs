//! `route`: one harness that hands each item to the best client of its domain.

use std::collections::BTreeMap;
use std::sync::Arc;

use coevo_core::evaluate::Evaluation;
use coevo_core::service::verifier::Split;
use coevo_core::{Error, Harness, Result};
use serde_json::{Value, json};

use super::{EvolveNet, Work};
use crate::{Node, Search};

impl EvolveNet<'_> {
    /// The winner of `select-best` is the default. A domain goes to its best home client, if that
    /// one does at least as well there.
    pub(super) async fn route(&mut self, works: &[Work<'_>]) -> Result<()> {
        let search = self.search;
        let entrants = self.validate_clients(works).await?;
        let winner = self.winner(&entrants).and_then(|child| search.node(child));
        let default = winner
            .filter(|node| node.fitness >= self.global.fitness)
            .unwrap_or_else(|| self.global.clone());
        let fallback = self.verdicts(&default).await?;

        let mut routes = BTreeMap::<&str, (Option<f64>, usize, Node)>::new();
        for (Work { client, .. }, child) in works.iter().zip(&entrants) {
            let Some(node) = search.node(child) else {
                continue;
            };
            for domain in &client.shard.domains {
                let fitness = self.fitness_in(domain, &child.evaluation);
                if routes
                    .get(&**domain)
                    .map_or(fitness >= self.fitness_in(domain, &fallback), |best| {
                        fitness > best.0
                    })
                {
                    routes.insert(domain, (fitness, client.number, node.clone()));
                }
            }
        }
        let table: BTreeMap<_, _> = routes
            .iter()
            .map(|(domain, (_, client, node))| {
                (domain, json!({"client": client, "candidate": node.id}))
            })
            .collect();
        search.note(
            "routes",
            json!({"round": self.round, "default": default.id, "routes": table}),
        )?;

        let experts = routes
            .iter()
            .map(|(domain, (_, _, node))| (*domain, &*node.harness));
        let harness = router(
            &domain_field(search, &default.harness)?,
            &default.harness,
            experts,
        );
        let child = self
            .validate(search.assemble(&default, Arc::new(harness)), "route")
            .await?;
        let flips = self.flips(&child).await?;
        if self.gate(&child, &flips, flips.holds && !flips.fixed.is_empty(), 1)? {
            self.global = default;
        }
        Ok(())
    }

    /// The fitness on the validation items of `domain`, if there are any.
    fn fitness_in(&self, domain: &str, all: &Evaluation) -> Option<f64> {
        let results = self
            .search
            .items(Split::Validation)
            .iter()
            .zip(&all.verdicts);
        let at_home = results.filter(|(item, _)| item.domain.as_deref() == Some(domain));
        let score = Evaluation {
            verdicts: at_home.map(|(_, verdict)| verdict.clone()).collect(),
        }
        .score();
        score.map(|score| self.search.manifest().direction.fitness(score))
    }
}

/// The input that tells a guest its item's domain. A router has nothing else to go by.
pub(super) fn domain_field(search: &Search, harness: &Harness) -> Result<String> {
    let refuse = |cause: &str| {
        Error::input(format!(
            "`search.evolvenet.aggregate` is `route`, and {cause}"
        ))
    };
    if !harness.entry.ends_with(".py") {
        return Err(refuse("the harness is not Python").hint("use `merge` or `select-best`"));
    }
    let mut names: Option<Vec<String>> = None;
    for item in search.items(Split::Train) {
        let Some(domain) = &item.domain else { continue };
        let input = search
            .services
            .evaluator
            .verifier()
            .show(item)?
            .input
            .unwrap_or_default();
        let all = || {
            input
                .as_object()
                .into_iter()
                .flat_map(|fields| fields.keys().cloned())
                .collect()
        };
        names
            .get_or_insert_with(all)
            .retain(|name| match &input[name] {
                Value::String(text) => text == domain,
                other => domain.parse::<Value>().is_ok_and(|domain| domain == *other),
            });
    }
    names.into_iter().flatten().next().ok_or_else(|| {
        refuse("no input of an item names its domain")
            .hint("set `data.domain` to a field of `data.inputs`, and keep `search.feedback` above `hashes`")
    })
}

/// A harness with `default` and each expert in a folder of its own. Without an expert, it is `default`.
fn router<'a>(
    field: &str,
    default: &'a Harness,
    experts: impl Iterator<Item = (&'a str, &'a Harness)>,
) -> Harness {
    let (mut parts, mut routes) = (vec![default], BTreeMap::new());
    for (domain, expert) in experts.filter(|(_, expert)| *expert != default) {
        if !parts.contains(&expert) {
            parts.push(expert);
        }
        routes.insert(
            domain,
            format!(
                "expert{}",
                parts.iter().take_while(|part| **part != expert).count()
            ),
        );
    }
    if routes.is_empty() {
        return default.clone();
    }
    let mut router = Harness::single("harness.py", include_str!("router.py"));
    let table =
        json!({"field": field, "entry": default.entry, "default": "expert0", "routes": routes});
    router
        .files
        .insert("routes.json".into(), format!("{table:#}\n"));
    for (number, part) in parts.into_iter().enumerate() {
        let moved =
            |(path, text): (&String, &String)| (format!("expert{number}/{path}"), text.clone());
        router.files.extend(part.files.iter().map(moved));
        router.binaries.extend(part.binaries.iter().map(moved));
    }
    router
}
