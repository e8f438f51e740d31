//! `route`: one harness that hands each item to the best client of its domain.

use std::collections::BTreeMap;
use std::sync::Arc;

use coevo_core::evaluate::Evaluation;
use coevo_core::{Error, Harness, Result};
use serde_json::{Value, json};

use super::{ClientUpdate, EvolveNet};
use crate::search::{Child, Node, Search};

/// The client's harness that a domain is routed to.
struct Expert {
    client: usize,
    node: Node,
    /// On the domain's validation items, if there are any.
    fitness: Option<f64>,
}

/// The expert of each domain that has one.
type Routes<'a> = BTreeMap<&'a str, Expert>;

impl EvolveNet<'_> {
    /// The winner of `select-best` is the default. A domain goes to its best home client, if that
    /// one does at least as well there.
    pub(super) async fn route(&mut self, updates: &[ClientUpdate<'_>]) -> Result<()> {
        let search = self.search;
        let entrants = self.validate_clients(updates).await?;
        let default = match self.winner(&entrants).and_then(|child| search.node(child)) {
            Some(winner) if winner.fitness >= self.global.fitness => winner,
            _ => self.global.clone(),
        };
        let routes = self.routes(updates, &entrants, &default).await?;

        let mut table = BTreeMap::new();
        for (domain, expert) in &routes {
            let route = json!({"client": expert.client, "candidate": expert.node.id});
            table.insert(domain, route);
        }
        let event = json!({"round": self.round, "default": default.id, "routes": table});
        search.record_event("routes", event)?;

        let harness = routing_harness(search, &default.harness, &routes)?;
        let draft = search.assemble(&default, Arc::new(harness));
        let child = self.validate(draft, "route").await?;
        let flips = self.flips(&child).await?;
        let passes = flips.is_no_worse && !flips.fixed.is_empty();
        if self.gate(&child, &flips, passes, 1)? {
            self.global = default;
        }
        Ok(())
    }

    /// `entrants` are the harnesses of `updates`, scored on validation.
    async fn routes<'u>(
        &self,
        updates: &'u [ClientUpdate<'_>],
        entrants: &[Child],
        default: &Node,
    ) -> Result<Routes<'u>> {
        let by_default = self.verdicts(default).await?;
        let mut routes = Routes::new();
        for (ClientUpdate { client, .. }, child) in updates.iter().zip(entrants) {
            let Some(node) = self.search.node(child) else {
                continue;
            };
            for domain in &client.shard.domains {
                let fitness = self.fitness_in(domain, &child.evaluation).await?;
                let wins = match routes.get(domain.as_str()) {
                    Some(expert) => fitness > expert.fitness,
                    None => fitness >= self.fitness_in(domain, &by_default).await?,
                };
                if wins {
                    let expert = Expert {
                        client: client.number,
                        node: node.clone(),
                        fitness,
                    };
                    routes.insert(domain, expert);
                }
            }
        }
        Ok(routes)
    }

    /// The fitness on the validation items of `domain`, if there are any.
    async fn fitness_in(&self, domain: &str, validation: &Evaluation) -> Result<Option<f64>> {
        let mut items = Vec::new();
        let mut verdicts = Vec::new();
        for (item, verdict) in self.search.validation().iter().zip(&validation.verdicts) {
            if item.domain() == Some(domain) {
                items.push(item.clone());
                verdicts.push(verdict.clone());
            }
        }
        let in_domain = self.search.combine(&items, verdicts).await?;
        Ok(in_domain.score().map(|score| self.search.fitness(score)))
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
    // The fields that have held the domain in every item so far.
    let mut candidates: Option<Vec<String>> = None;
    for item in search.train() {
        let Some(domain) = item.domain() else {
            continue;
        };
        let input = search.show(item)?.input.unwrap_or_default();
        let names = candidates.get_or_insert_with(|| field_names(&input));
        names.retain(|name| is_domain(&input[name], domain));
    }
    candidates.into_iter().flatten().next().ok_or_else(|| {
        refuse("no input of an item names its domain").hint(
            "set `data.domain` to a field of `data.inputs`, and keep `search.feedback` above \
             `hashes`",
        )
    })
}

fn field_names(input: &Value) -> Vec<String> {
    match input {
        Value::Object(fields) => fields.keys().cloned().collect(),
        _ => Vec::new(),
    }
}

/// Whether `value` is `domain`. A domain that is not a string is named by its JSON.
fn is_domain(value: &Value, domain: &str) -> bool {
    match value {
        Value::String(text) => text == domain,
        _ => domain.parse::<Value>().is_ok_and(|parsed| parsed == *value),
    }
}

/// A harness with the router, and with `default` and each expert in a folder of its own. If no
/// expert differs from `default`, it is `default` itself.
fn routing_harness(search: &Search, default: &Harness, routes: &Routes<'_>) -> Result<Harness> {
    let folder = |index: usize| format!("expert{index}");
    let mut parts = vec![default];
    let mut folders = BTreeMap::new();
    for (domain, expert) in routes {
        let harness = &*expert.node.harness;
        if harness == default {
            continue;
        }
        let index = parts.iter().position(|part| *part == harness);
        folders.insert(domain, folder(index.unwrap_or(parts.len())));
        if index.is_none() {
            parts.push(harness);
        }
    }
    if folders.is_empty() {
        return Ok(default.clone());
    }

    let table = json!({
        "field": domain_field(search, default)?,
        "entry": default.entry,
        "default": folder(0),
        "routes": folders,
    });
    let mut router = Harness::single("harness.py", search.templates.text("evolvenet/router")?);
    let table = format!("{table:#}\n");
    router.files.insert("routes.json".into(), table);
    for (index, part) in parts.into_iter().enumerate() {
        let folder = folder(index);
        let moved = |(path, text): (&String, &String)| (format!("{folder}/{path}"), text.clone());
        router.files.extend(part.files.iter().map(moved));
        router.binaries.extend(part.binaries.iter().map(moved));
    }
    Ok(router)
}
