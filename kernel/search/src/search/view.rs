//! Making the [`View`] of a harness: running it for feedback, and filling a prompt's variables.

use std::collections::HashSet;

use coevo_core::abi::Message;
use coevo_core::evaluate::Evaluation;
use coevo_core::recipe::Prompts;
use coevo_core::text::cut;
use coevo_core::{Harness, Result};
use rand::RngExt;
use rand::seq::IndexedRandom;
use serde_json::{Map, Value, json};

use super::{Item, ItemResult, Node, Scope, Search};
use crate::prompt::{File, View};
use crate::templates::variables_of;
use crate::{Screen, Settings, edit};

/// The ways of working that proposals take in turn. The prompt `stance` puts each into words.
const STANCES: [&str; 4] = ["repair", "rethink", "refine", "audit"];

/// How many more training items are run at a time, while a prompt's cases are not yet found.
const ITEMS_IN_BLOCK: usize = 3;

#[derive(Default)]
pub struct ShownFiles {
    pub files: Vec<File>,
    /// The paths of the read-only files for which there was no room.
    pub unshown: Vec<String>,
}

impl Search {
    /// `node` with its results on a draw of training items. `label` names the draw.
    pub async fn view(&self, node: &Node, scope: &Scope, label: &str) -> Result<View> {
        let items = self.items_to_show(node, scope, label, 0).await?;
        self.view_on(node, scope, &items, label).await
    }

    /// `node` with its worst results on `items`.
    pub async fn view_on(
        &self,
        node: &Node,
        scope: &Scope,
        items: &[Item],
        label: &str,
    ) -> Result<View> {
        let view = self.bare_view(node, scope, label)?;
        self.with_results(view, items, 0).await
    }

    /// Like [`view`](Self::view), and with a few of the best results as `passes`.
    pub async fn view_with_passes(&self, node: &Node, scope: &Scope, label: &str) -> Result<View> {
        let view = self.bare_view(node, scope, label)?;
        let passes = self.settings.prompt.cases.div_ceil(2);
        let items = self.items_to_show(node, scope, label, passes).await?;
        self.with_results(view, &items, passes).await
    }

    /// The view for the proposal `id`. Its items and its stance differ from its neighbours'.
    pub async fn view_for(&self, id: u64, node: &Node, scope: &Scope) -> Result<View> {
        let mut view = self.view(node, scope, &id.to_string()).await?;
        view.stance = self.stance(id)?;
        Ok(view)
    }

    /// The stance whose turn it is at `number`, which counts from 1.
    pub fn stance(&self, number: u64) -> Result<String> {
        let stance = STANCES[number.saturating_sub(1) as usize % STANCES.len()];
        let words = self
            .templates
            .render("stance", &json!({"stance": stance}))?;
        Ok(words.trim().into())
    }

    /// Equal results keep their order.
    pub(super) fn sort_worst_first(&self, results: &mut [ItemResult<'_>]) {
        let fitness = |result: &ItemResult| self.fitness_of(result.verdict);
        results.sort_by(|a, b| fitness(a).total_cmp(&fitness(b)));
    }

    /// A draw of training items. A screened search runs `node` on only as many as it takes to
    /// fill the prompt's cases with the worst score, and to find `passes` perfect ones.
    async fn items_to_show(
        &self,
        node: &Node,
        scope: &Scope,
        label: &str,
        passes: usize,
    ) -> Result<Vec<Item>> {
        let settings = &self.settings.prompt;
        let mut rng = self.rng(&format!("view/{label}"));
        let mut drawn: Vec<_> = scope
            .items
            .sample(&mut rng, settings.items)
            .cloned()
            .collect();
        let worst = self.manifest().worst();
        if self.screen == Screen::None || worst.is_none() {
            return Ok(drawn);
        }

        let are_enough = |evaluation: &Evaluation| {
            let verdicts = &evaluation.verdicts;
            let count = |score| verdicts.iter().filter(|v| v.score == score).count();
            count(worst) >= settings.cases && count(self.perfect_score()) >= passes
        };
        let first = self.settings.check_items.max(settings.cases + passes);
        let ends = (first..).step_by(ITEMS_IN_BLOCK);
        let running = self.evaluate_in_blocks(&node.harness, &drawn, ends, are_enough);
        let count = running.await?.verdicts.len();
        drawn.truncate(count);
        Ok(drawn)
    }

    /// Runs the harness of `view` on `items`, and adds its worst results and its best `passes`.
    async fn with_results(&self, mut view: View, items: &[Item], passes: usize) -> Result<View> {
        let settings = &self.settings.prompt;
        let evaluation = self.evaluate(&view.node.harness, items).await?;
        let fitness = |result: &ItemResult| self.fitness_of(result.verdict);
        let mut ranked = ItemResult::zip(items, &evaluation.verdicts);
        self.sort_worst_first(&mut ranked);

        let (worst, others) = ranked.split_at(settings.cases.min(ranked.len()));
        let mut shown = worst.to_vec();
        let best_shown = worst.last().map_or(f64::MIN, fitness);
        let best_first = others.iter().rev().take(passes);
        shown.extend(best_first.filter(|result| fitness(result) > best_shown));
        let mut cases = self.cases(
            &view.scope,
            &shown,
            settings.bytes,
            &mut self.seen(&view.files),
        )?;
        view.passes = cases.split_off(worst.len());
        view.set_cases(cases);

        view.ranked = ranked.iter().map(|result| result.item.clone()).collect();
        view.history = self.history(&view, &evaluation.verdicts)?;
        Ok(view)
    }

    /// `node` with its files and scores alone. `label` names the draw of the block to change.
    pub fn view_without_cases(&self, node: &Node, scope: &Scope, label: &str) -> Result<View> {
        let mut view = self.bare_view(node, scope, label)?;
        view.history = self.history(&view, &[])?;
        Ok(view)
    }

    /// A view with no cases and no history yet.
    fn bare_view(&self, node: &Node, scope: &Scope, label: &str) -> Result<View> {
        let blocks = edit::blocks(&node.harness);
        let is_editable = |index: &usize| self.editable.allows(blocks[*index].path);
        let editable_blocks: Vec<_> = (0..blocks.len()).filter(is_editable).collect();
        let mut rng = self.rng(&format!("block/{label}"));
        let drawn = rng.random_range(0..editable_blocks.len().max(1) as u64) as usize;
        let block_index = editable_blocks.get(drawn).copied();
        let block = block_index.map(|index| blocks[index].unix_text());

        let ShownFiles { files, unshown } = self.shown_files(&node.harness);
        Ok(View {
            goal: self.goal.clone(),
            score: Some(node.score),
            is_estimate: node.is_estimate,
            held_out_items: self.held_out_items(),
            direction: self.direction(),
            metrics: node.metrics.clone(),
            files,
            unshown_files: unshown,
            editable: self.settings.editable.clone(),
            format: self.settings.edit,
            proposer: self.settings.proposer,
            bounded: block.is_some(),
            block: block.unwrap_or_default(),
            cases: Vec::new(),
            failures: Vec::new(),
            passes: Vec::new(),
            directive: None,
            stance: String::new(),
            context: String::new(),
            history: String::new(),
            change: self.change(&node.attempt, scope)?,
            extra: Map::new(),
            node: node.clone(),
            block_index: block_index.unwrap_or(0),
            scope: scope.clone(),
            ranked: Vec::new(),
            past: self.past(scope),
        })
    }

    /// How many validation items give a score, unless the task has only one problem.
    fn held_out_items(&self) -> Option<usize> {
        let has_one_problem = self.validation().len() == 1 && self.train().len() <= 1;
        (!has_one_problem).then_some(self.validation().len())
    }

    /// Every file that may be edited, and the others while they fit.
    pub fn shown_files(&self, harness: &Harness) -> ShownFiles {
        let mut shown = ShownFiles::default();
        let mut room = self.settings.prompt.bytes;
        for (path, text) in &harness.files {
            let is_editable = self.editable.allows(path);
            if !is_editable {
                if text.len() > room {
                    shown.unshown.push(path.clone());
                    continue;
                }
                room -= text.len();
            }
            shown.files.push(File {
                read_only: !is_editable,
                ..File::new(path, &cut(text, self.settings.max_file_bytes))
            });
        }
        shown
    }

    /// The task's system message, if it has one, and `template` filled as the user's. That ends
    /// with the user's hints, whatever the template.
    pub fn messages(&self, template: &str, view: &View) -> Result<Vec<Message>> {
        let mut messages = Vec::new();
        if let Some(system) = &self.settings.prompt.system {
            let text = self.templates.render_source(system, view)?;
            messages.push(Message::new("system", text.trim_end()));
        }
        let mut text = self.templates.render_source(template, view)?;
        let hints = self.hints();
        if !hints.is_empty() {
            let hints = self.templates.render("hints", &json!({"hints": hints}))?;
            text = format!("{}\n\n{hints}", text.trim_end());
        }
        messages.push(Message::new("user", text.trim_end()));
        Ok(messages)
    }
}

/// The variables that the task's own templates read, and the built-in ones of its method.
pub(super) fn used_variables(settings: &Settings, prompts: &Prompts) -> HashSet<String> {
    let of_method = settings.chosen().prompts().iter().map(|(name, _)| *name);
    let built_in = of_method.chain(settings.prompt.edit.is_none().then_some("edit"));
    let mut sources: Vec<_> = built_in.filter_map(|name| prompts.get(name).ok()).collect();
    // Any text among the settings may be a template, and one that is not has no variables.
    let settings = json!(settings);
    let mut values = vec![&settings];
    while let Some(value) = values.pop() {
        match value {
            Value::String(text) => sources.push(text),
            Value::Object(table) => values.extend(table.values()),
            _ => {}
        }
    }
    sources.into_iter().flat_map(variables_of).collect()
}
