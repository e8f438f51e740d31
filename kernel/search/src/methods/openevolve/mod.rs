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
//! - A small budget gets fewer islands, and migrations often enough that some take place.
//! - A prompt always shows the run's best program, whichever island it is on.
//! - Proposals are merged in batches by default, so the seed and the replies fix the run.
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

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use coevo_core::abi::Message;
use coevo_core::{Error, Harness, Result, text};
use futures::future::try_join_all;
use rand::RngExt;
use serde_json::{Value, json};

use self::asynchronous::Pipeline;
use self::features::{Axes, Program};
pub use self::gate::Gate;
use self::islands::{Draw, Islands};
pub use self::settings::{Mode, Settings, Staleness, Variant};
use self::stopping::Stopping;
use super::SearchMethod;
use crate::edit::Format;
use crate::estimate::{Counter, Work};
use crate::prompt::File;
use crate::record::Outcome;
use crate::search::{Child, EditRequest, Node, Rival, Search};
use crate::templates::NamedPrompts;

/// The room in a prompt for each file of a program other than the parent.
const COMPANION_BYTES: usize = 12_000;

const PROMPTS: NamedPrompts = &[(
    "openevolve/companions",
    include_str!("../../prompts/openevolve/companions.j2"),
)];

#[async_trait]
impl SearchMethod for Settings {
    /// Since revision 2, a prompt shows the run's best program, and the islands fit the budget.
    fn revision(&self) -> u32 {
        2
    }

    fn prompts(&self) -> NamedPrompts {
        PROMPTS
    }

    fn validate(&self) -> Result<()> {
        self.check()
    }

    fn rival(&self) -> Rival {
        Rival::Parent
    }

    fn plan(&self, shared: &crate::Settings, _trainable: bool) -> Vec<String> {
        self.fitted_to(shared.budget).describe(shared.batch)
    }

    fn work(&self, counter: &Counter<'_>) -> Result<Work> {
        let mut work = counter.plain_search(counter.budget(), counter.budget());
        for edits in &mut work.conversations {
            // The run's best program is shown beside the island's.
            edits.other_programs = self.top_programs() as f64 + self.inspirations() as f64 + 1.0;
        }
        Ok(work)
    }

    async fn run(&self, search: &Search, root: Node) -> Result<()> {
        let settings = match search.revisions.method {
            1 => self.clone(),
            _ => self.fitted_to(search.first_budget()),
        };
        let mut evolution = Evolution::start(search, &settings, root).await?;
        let mut pipeline = Pipeline::default();
        while search.has_budget() {
            evolution.adopt(search.take_added().await?)?;
            evolution.stopping.check()?;
            match self.mode {
                Mode::Serial => evolution.run_batch(1).await?,
                Mode::Sync => evolution.run_batch(search.settings.batch).await?,
                Mode::Async => evolution.run_pipeline(&mut pipeline).await?,
            }
        }
        Ok(())
    }
}

struct Evolution<'a> {
    search: &'a Search,
    settings: &'a Settings,
    axes: Axes,
    islands: Islands<'a>,
    stopping: Stopping<'a>,
    /// How often a new program has become the best.
    lead_changes: u64,
}

/// How a proposal came about.
struct Origin {
    id: u64,
    island: usize,
    draw: Draw,
    /// The programs shown beside the parent.
    shown: Vec<u64>,
    /// [`Evolution::lead_changes`] when the proposal began.
    lead_changes: u64,
}

impl<'a> Evolution<'a> {
    async fn start(search: &'a Search, settings: &'a Settings, root: Node) -> Result<Self> {
        if let Some(gate) = &settings.gate
            && let Some(fault) = gate.fault(&root.harness)
        {
            return Err(Error::input(format!(
                "the initial harness does not pass the gate: {fault}"
            ))
            .hint("change it, or `[search.openevolve.gate]`"));
        }
        let mut stopping = Stopping::new(settings, &root)?;
        let mut axes = Axes::new(settings, &root)?;
        let root = axes.locate(root);
        axes.add_reference(&root);

        let features = settings.features();
        let bins: Vec<_> = features.iter().map(|name| settings.bins(name)).collect();
        let grid = json!({
            "islands": settings.islands(),
            "features": features,
            "bins": bins,
            "root": root.cell,
        });
        search.record_event("grid", grid)?;

        let mut own_starts = BTreeMap::new();
        let mut scored = BTreeMap::new();
        for (island, source) in settings.island_programs.iter().enumerate() {
            let harness = Harness::single(&root.node.harness.entry, source);
            // Several islands may start from one program.
            if !source.is_empty()
                && !scored.contains_key(source)
                && let Some(node) = search.score_added(&harness).await?
            {
                stopping.observe_start(&node);
                scored.insert(source, node);
            }
            if let Some(node) = scored.get(source) {
                let program = axes.locate(node.clone());
                axes.add_reference(&program);
                own_starts.insert(island, program);
            }
        }
        Ok(Self {
            search,
            settings,
            axes,
            islands: Islands::new(settings, root, own_starts),
            stopping,
            lead_changes: 0,
        })
    }

    /// Makes up to `count` proposals side by side, and merges them in order.
    async fn run_batch(&mut self, count: u64) -> Result<()> {
        let search = self.search;
        let mut origins = Vec::new();
        let mut drafting = Vec::new();
        for id in search.take_ids(count)? {
            let (origin, edit) = self.prepare(id).await?;
            origins.push(origin);
            drafting.push(search.draft(edit));
        }
        let drafts = try_join_all(drafting).await?;
        let children = search.validate(drafts).await?;
        for (origin, child) in origins.iter().zip(children) {
            self.merge(origin, child)?;
        }
        Ok(())
    }

    /// Puts each of the user's harnesses on every island.
    fn adopt(&mut self, added: Vec<Node>) -> Result<()> {
        for node in added {
            self.stopping.observe(&node);
            let program = self.axes.locate(node);
            self.axes.add_reference(&program);
            let event = json!({"candidate": program.node.id, "cell": program.cell});
            self.search.record_event("added", event)?;
            self.islands.insert_everywhere(program);
        }
        Ok(())
    }

    /// Draws a parent from the island whose turn it is, and writes the prompt.
    async fn prepare(&self, id: u64) -> Result<(Origin, EditRequest)> {
        let search = self.search;
        let island = ((id - 1) % self.settings.islands() as u64) as usize;
        let mut rng = search.rng(&format!("parent/{id}"));
        let (parent, draw) = self.islands.parent(island, &mut rng);
        let mut companions = self.islands.companions(island, parent, &mut rng);
        if search.revisions.method >= 2 {
            self.islands.add_best(&mut companions, parent);
        }

        let mut view = search.view_for(id, &parent.node, &search.scope()).await?;
        let variables = json!({
            "top": describe(&companions.top, &parent.node),
            "inspirations": describe(&companions.inspirations, &parent.node),
        });
        let context = search
            .templates
            .render("openevolve/companions", &variables)?;
        view.context = context.trim().into();
        if let Some(chance) = self.settings.rewrite_probability
            && search.rng(&format!("rewrite/{id}")).random_bool(chance)
        {
            view.format = Format::Rewrite;
        }

        let shown = companions.top.iter().chain(&companions.inspirations);
        let origin = Origin {
            id,
            island,
            draw,
            shown: shown.map(|program| program.node.id).collect(),
            lead_changes: self.lead_changes,
        };
        let mut edit = search.edit_request(id, &view)?;
        let own_message = self.settings.island_messages.get(island);
        if let Some(text) = own_message.filter(|text| !text.is_empty()) {
            let messages = &mut edit.request.messages;
            messages.retain(|message| message.role != "system");
            messages.insert(0, Message::new("system", text.trim_end()));
        }
        if let Some(gate) = self.settings.gate.clone() {
            edit.veto = Some(Arc::new(move |harness| {
                let fault = gate.fault(harness)?;
                Some(format!("it does not pass the gate: {fault}"))
            }));
        }
        Ok((origin, edit))
    }

    /// Commits `child`. If it is valid and new it joins its island, and a migration may follow.
    fn merge(&mut self, origin: &Origin, mut child: Child) -> Result<()> {
        let program = self.search.node(&child).map(|node| self.axes.locate(node));
        child.set_detail("island", origin.island);
        child.set_detail("draw", origin.draw);
        child.set_detail("shown", &origin.shown);
        if let Some(program) = &program {
            child.set_detail("cell", &program.cell);
            child.set_detail("features", &program.features);
        }
        if self.settings.mode == Mode::Async {
            self.reject_if_stale(origin, program.as_ref(), &mut child);
        }

        let is_new = self.search.commit(&child)?.is_some();
        if child.record.outcome == Outcome::Dropped {
            self.stopping.observe_dropped();
        }
        let Some(program) = program else {
            return Ok(());
        };
        if child.record.outcome.is_valid() {
            self.stopping.observe(&program.node);
        }
        if is_new {
            self.add_to_island(origin.island, program)?;
        }
        Ok(())
    }

    fn reject_if_stale(&self, origin: &Origin, program: Option<&Program>, child: &mut Child) {
        let lag = self.lead_changes - origin.lead_changes;
        child.set_detail("lag", lag);
        let Some(program) = program else {
            return;
        };
        let wins_cell = self.islands.wins_cell(origin.island, program);
        if !self.settings.staleness.admits(lag, wins_cell) {
            let reason = format!("it is stale: the lead changed {lag} time(s) meanwhile");
            child.reject(Outcome::Rejected, &reason);
        }
    }

    fn add_to_island(&mut self, island: usize, program: Program) -> Result<()> {
        let best = self.search.best();
        if best.is_some_and(|best| best.id == program.node.id) {
            self.lead_changes += 1;
        }
        self.axes.add_reference(&program);
        self.islands.insert(island, program);
        let moves = self.islands.migrate();
        if moves.is_empty() {
            return Ok(());
        }
        self.search
            .record_event("migration", json!({"moves": moves}))
    }
}

/// What a prompt shows of each program: its scores, and the files that differ from the parent's.
fn describe(programs: &[&Arc<Program>], parent: &Node) -> Vec<Value> {
    let mut described = Vec::new();
    for program in programs {
        let node = &program.node;
        let mut files = Vec::new();
        for (path, text) in &node.harness.files {
            if parent.harness.files.get(path) != Some(text) {
                files.push(File::new(path, &text::cut(text, COMPANION_BYTES)));
            }
        }
        described.push(json!({
            "score": node.score,
            "metrics": node.metrics,
            "files": files,
            "named": node.harness.files.len() > 1,
        }));
    }
    described
}
