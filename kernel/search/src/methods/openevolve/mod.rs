//! OpenEvolve: islands of programs, each with a MAP-Elites grid, and AgentDescent's variant of it.
//!
//! Departures from the published methods:
//!
//! - A program that fails has no score and joins no island. Neither does one that was seen before.
//! - Islands take turns, all start from the initial harness, and a parent is always from its
//!   child's island. Where the archive has none from there, the island's best stands in.
//! - The holder of a cell is never removed to make room, so the population can exceed its limit.
//! - Diversity is measured against the latest programs, so it costs the same throughout a run.
//! - Fitness-weighted draws shift negative fitnesses up, and no prompt shows a program twice.
//! - Proposals share a barrier by default, so the seed and the replies fix the run.
//! - An asynchronous worker reads the islands afresh for each proposal. A stale proposal's score
//!   still holds, so verifying it again means that it must win its cell.

mod asynchronous;
mod features;
mod gate;
mod islands;
mod settings;
mod stopping;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use coevo_core::service::verifier::Split;
use coevo_core::{Error, Result, text};
use futures::future::try_join_all;
use serde_json::{Value, json};

use self::asynchronous::Pipeline;
use self::features::{Axes, Program};
pub use self::gate::Gate;
use self::islands::{Draw, Islands};
pub use self::settings::{Mode, Settings, Staleness, Variant};
use self::stopping::Stopping;
use crate::prompt::render;
use crate::propose::{Child, Order};
use crate::record::Outcome;
use crate::{Node, Search};

/// The room in a prompt for each file of a program other than the parent.
const COMPANION_BYTES: usize = 12_000;

struct Evolution<'a> {
    search: &'a Search,
    settings: &'a Settings,
    axes: Axes,
    islands: Islands<'a>,
    stopping: Stopping<'a>,
    /// How many new bests there have been.
    head: u64,
}

/// How a proposal came about.
struct Plan {
    id: u64,
    island: usize,
    draw: Draw,
    /// The programs shown beside the parent.
    shown: Vec<u64>,
    /// The head when it began.
    base: u64,
}

pub(crate) async fn run(search: &Search, root: Node) -> Result<()> {
    let mut evolution = Evolution::start(search, root)?;
    let mut pipeline = Pipeline::default();
    while search.more() {
        evolution.stopping.check()?;
        match evolution.settings.mode {
            Mode::Serial => evolution.round(1).await?,
            Mode::Sync => evolution.round(search.settings.batch).await?,
            Mode::Async => evolution.flow(&mut pipeline).await?,
        }
    }
    Ok(())
}

impl<'a> Evolution<'a> {
    fn start(search: &'a Search, root: Node) -> Result<Self> {
        let settings = &search.settings.openevolve;
        if let Some(fault) = settings
            .gate
            .as_ref()
            .and_then(|gate| gate.fault(&root.harness))
        {
            return Err(Error::input(format!(
                "the initial harness does not pass the gate: {fault}"
            ))
            .hint("change it, or `[search.openevolve.gate]`"));
        }
        let (stopping, mut axes) = (Stopping::new(settings, &root)?, Axes::new(settings, &root)?);
        let root = axes.place(root);
        axes.refer_to(&root);
        let features = settings.features();
        let bins: Vec<_> = features.iter().map(|name| settings.bins(name)).collect();
        search.note(
            "grid",
            json!({"islands": settings.islands(), "features": features, "bins": bins, "root": root.cell}),
        )?;
        Ok(Self {
            search,
            settings,
            axes,
            islands: Islands::new(settings, root),
            stopping,
            head: 0,
        })
    }

    /// Makes up to `count` proposals side by side, and merges them in order.
    async fn round(&mut self, count: u64) -> Result<()> {
        let search = self.search;
        let (mut plans, mut drafts) = (Vec::new(), Vec::new());
        for id in search.take(count)? {
            let (plan, order) = self.plan(id).await?;
            plans.push(plan);
            drafts.push(self.draft(order));
        }
        let children = search
            .score_all(try_join_all(drafts).await?, search.items(Split::Validation))
            .await?;
        plans
            .iter()
            .zip(children)
            .try_for_each(|(plan, child)| self.merge(plan, child))
    }

    /// Draws a parent from the island whose turn it is, and writes the prompt.
    async fn plan(&self, id: u64) -> Result<(Plan, Order)> {
        let island = ((id - 1) % self.settings.islands() as u64) as usize;
        let mut rng = self.search.rng(&format!("parent/{id}"));
        let (parent, draw) = self.islands.parent(island, &mut rng);
        let [top, inspirations] = self.islands.companions(island, parent, &mut rng);

        let mut view = self.search.view(&parent.node, &id.to_string()).await?;
        let described = |programs: &[&Arc<Program>]| {
            programs
                .iter()
                .map(|p| describe(&p.node, &parent.node))
                .collect()
        };
        let (top_programs, others): (Value, Value) = (described(&top), described(&inspirations));
        let variables = json!({"top": top_programs, "inspirations": others});
        view.context = render(
            include_str!("../../prompts/openevolve/companions.j2"),
            &variables,
        )?
        .trim()
        .into();

        let shown = top
            .iter()
            .chain(&inspirations)
            .map(|program| program.node.id)
            .collect();
        Ok((
            Plan {
                id,
                island,
                draw,
                shown,
                base: self.head,
            },
            self.search.order(id, &view)?,
        ))
    }

    /// Asks for the edit, and holds the result to the gate.
    fn draft(&self, order: Order) -> impl Future<Output = Result<Child>> + use<'a> {
        let (search, gate) = (self.search, &self.settings.gate);
        async move {
            let mut child = search.draft(order).await?;
            let harness = child
                .harness
                .as_ref()
                .filter(|_| child.record.outcome.is_valid());
            if let Some(fault) = gate
                .as_ref()
                .zip(harness)
                .and_then(|(gate, harness)| gate.fault(harness))
            {
                child.reject(
                    Outcome::Rejected,
                    &format!("it does not pass the gate: {fault}"),
                );
            }
            Ok(child)
        }
    }

    /// Commits `child`. If it is valid and new it joins its island, and a migration may follow.
    fn merge(&mut self, plan: &Plan, mut child: Child) -> Result<()> {
        let Plan {
            island,
            draw,
            shown,
            base,
            ..
        } = plan;
        let program = self.search.node(&child).map(|node| self.axes.place(node));
        let mut details = vec![
            ("island", json!(island)),
            ("draw", json!(draw)),
            ("shown", json!(shown)),
        ];
        if let Some(program) = &program {
            details.extend([
                ("cell", json!(program.cell)),
                ("features", json!(program.features)),
            ]);
        }
        if self.settings.mode == Mode::Async {
            let lag = self.head - base;
            details.push(("lag", json!(lag)));
            if program.as_ref().is_some_and(|p| {
                !self
                    .settings
                    .staleness
                    .admits(lag, self.islands.wins_cell(*island, p))
            }) {
                child.reject(
                    Outcome::Rejected,
                    &format!("it is stale: the lead changed {lag} time(s) meanwhile"),
                );
            }
        }
        child
            .record
            .details
            .extend(details.into_iter().map(|(key, value)| (key.into(), value)));

        let is_new = self.search.commit(&child)?.is_some();
        let Some(program) = program else {
            return Ok(());
        };
        if child.record.outcome.is_valid() {
            self.stopping.observe(&program.node);
        }
        if is_new {
            self.head += u64::from(
                self.search
                    .best()
                    .is_some_and(|best| best.id == program.node.id),
            );
            self.axes.refer_to(&program);
            self.islands.insert(*island, program);
            let moves = self.islands.migrate();
            if !moves.is_empty() {
                self.search.note("migration", json!({"moves": moves}))?;
            }
        }
        Ok(())
    }
}

/// What a prompt shows of `node`: its scores, and the files in which it differs from `parent`.
fn describe(node: &Node, parent: &Node) -> Value {
    let changed = node
        .harness
        .files
        .iter()
        .filter(|(path, text)| parent.harness.files.get(*path) != Some(text));
    let files: Vec<_> = changed
        .map(|(path, text)| crate::prompt::File::new(path, &text::cut(text, COMPANION_BYTES)))
        .collect();
    json!({"score": node.score, "metrics": node.metrics, "files": files, "named": node.harness.files.len() > 1})
}
