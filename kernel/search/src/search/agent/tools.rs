//! An agent's tools. A call that is wrong gets an answer that says so, and never ends the search.

use std::collections::BTreeMap;
use std::sync::Arc;

use coevo_core::abi::{ToolCall, ToolSpec};
use coevo_core::text::cut;
use coevo_core::{Harness, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use super::files::{Files, PROGRAM};
use crate::edit::Editor;
use crate::prompt::View;
use crate::record::Outcome;
use crate::search::{EditRequest, Item, ItemResult, Search};

/// About the most bytes of one answer.
pub(super) const ANSWER_BYTES: usize = 20_000;
/// The most bytes of a wrong call that an answer repeats.
pub(super) const QUOTED_BYTES: usize = 400;
/// The most calls of one reply that are carried out.
const MOST_CALLS: usize = 16;
/// How many of a trial's worst results its answer shows.
const SHOWN_RESULTS: usize = 2;

const NAMES: [&str; 6] = ["list", "read", "search", "edit", "try", "submit"];

#[derive(Deserialize)]
#[serde(
    tag = "name",
    content = "arguments",
    rename_all = "lowercase",
    deny_unknown_fields
)]
enum Call {
    List {
        path: Option<String>,
    },
    Read {
        path: String,
        from_line: Option<usize>,
    },
    Search {
        pattern: String,
        path: Option<String>,
    },
    Edit {
        path: Option<String>,
        old: Option<String>,
        new: String,
    },
    Try {
        items: Option<Vec<String>>,
    },
    Submit {
        summary: Option<String>,
    },
}

/// The tools as a model is offered them. The prompt `agent/tool` describes each.
pub(super) fn specs(search: &Search, mut variables: View) -> Result<Vec<ToolSpec>> {
    let text = json!({"type": "string"});
    let number = json!({"type": "integer"});
    let texts = json!({"type": "array", "items": text});
    let tools: [(&str, Value, &[&str]); 6] = [
        ("list", json!({"path": text}), &[]),
        (
            "read",
            json!({"path": text, "from_line": number}),
            &["path"],
        ),
        (
            "search",
            json!({"pattern": text, "path": text}),
            &["pattern"],
        ),
        (
            "edit",
            json!({"path": text, "old": text, "new": text}),
            &["new"],
        ),
        ("try", json!({"items": texts}), &[]),
        ("submit", json!({"summary": text}), &["summary"]),
    ];
    let mut specs = Vec::new();
    for (name, properties, required) in tools {
        variables.set("tool", name);
        let description = search.templates.render("agent/tool", &variables)?;
        specs.push(ToolSpec {
            name: name.into(),
            description: description.trim().into(),
            parameters: json!({"type": "object", "properties": properties, "required": required}),
        });
    }
    Ok(specs)
}

/// The most items of one trial.
pub(super) fn most_items(search: &Search) -> usize {
    search.settings.prompt.items.max(1)
}

pub(super) struct Tools<'a> {
    search: &'a Search,
    edit: &'a EditRequest,
    editor: Editor,
    pub files: Files<'a>,
    program: Arc<Harness>,
    pub trials: u64,
    /// How often `submit` has sent the program back because it did not load, or crashed.
    repairs: u32,
    crash_repairs: u32,
    /// What the agent said of its edit. It is set once the program is submitted.
    pub summary: Option<String>,
}

impl<'a> Tools<'a> {
    pub fn new(search: &'a Search, edit: &'a EditRequest, editor: Editor) -> Result<Self> {
        Ok(Self {
            search,
            edit,
            editor,
            files: Files::new(search, &edit.view)?,
            program: edit.view.node.harness.clone(),
            trials: 0,
            repairs: 0,
            crash_repairs: 0,
            summary: None,
        })
    }

    pub fn program(&self) -> &Arc<Harness> {
        &self.program
    }

    pub fn trials_left(&self) -> u64 {
        self.search.settings.agent_limits().trials - self.trials
    }

    /// Carries out `calls` in their order, and answers each.
    pub async fn call_all(&mut self, calls: &[ToolCall]) -> Result<Vec<String>> {
        let mut answers = Vec::new();
        let mut has_failed_edit = false;
        for call in calls {
            let needs_edits = matches!(call.name.as_str(), "try" | "submit");
            let answer = if self.summary.is_some() {
                Err("the program is already submitted".into())
            } else if answers.len() >= MOST_CALLS {
                Err(format!("a reply can make at most {MOST_CALLS} calls"))
            } else if has_failed_edit && needs_edits {
                Err("this was not done, because an edit before it failed".into())
            } else {
                self.call(call).await?
            };
            has_failed_edit |= call.name == "edit" && answer.is_err();
            let answer = answer.unwrap_or_else(|fault| format!("Error: {fault}"));
            answers.push(cut(&answer, 2 * ANSWER_BYTES).into());
        }
        Ok(answers)
    }

    /// The inner error is the agent's to mend. The outer one ends the search.
    async fn call(&mut self, call: &ToolCall) -> Result<Answer> {
        tracing::debug!(id = self.edit.id, "an agent calls a tool");
        let call = match Self::parse(call) {
            Ok(call) => call,
            Err(fault) => return Ok(Err(cut(&fault, QUOTED_BYTES).into())),
        };
        match call {
            Call::List { path } => Ok(self.files.list(tidy(path.as_deref()))),
            Call::Read { path, from_line } => self.files.read(tidy(Some(&path)), from_line).await,
            Call::Search { pattern, path } => {
                self.files.find(&pattern, tidy(path.as_deref())).await
            }
            Call::Edit { path, old, new } => {
                Ok(self.change(tidy(path.as_deref()), &old.unwrap_or_default(), &new))
            }
            Call::Try { items } => self.run_trial(&items.unwrap_or_default()).await,
            Call::Submit { summary } => self.submit(summary.unwrap_or_default()).await,
        }
    }

    fn parse(call: &ToolCall) -> Result<Call, String> {
        let name = &call.name;
        if !NAMES.contains(&name.as_str()) {
            return Err(format!(
                "there is no tool `{name}`; use {}",
                NAMES.join(", ")
            ));
        }
        let arguments = match &call.arguments {
            Value::Null => &json!({}),
            arguments @ Value::Object(_) => arguments,
            _ => return Err("the arguments are not a JSON object".into()),
        };
        Call::deserialize(json!({"name": name, "arguments": arguments}))
            .map_err(|error| format!("the arguments do not fit the schema of `{name}`: {error}"))
    }

    fn change(&mut self, path: &str, old: &str, new: &str) -> Answer {
        let has_file = |path: &str| self.program.files.contains_key(path);
        let is_record = path.starts_with("history/") || path.starts_with("trials/");
        let in_program = path.strip_prefix(PROGRAM).and_then(|p| p.strip_prefix('/'));
        let path = match in_program {
            Some(path) => path,
            // Models often name a file as the prompt does, without its folder.
            None if has_file(path) || !is_record => path,
            None => return Err(format!("only files under `{PROGRAM}/` can be edited")),
        };
        let edited = self.editor.replace(&self.program, path, old, new);
        let edited = edited.map_err(|fault| format!("{}\nNothing was changed.", fault.reason))?;
        self.program = Arc::new(edited);
        self.files.set_program(&self.program);
        Ok("Done.".into())
    }

    /// Makes the program its parent with these whole `files`, if that is a valid edit or none.
    pub fn overwrite(&mut self, files: &BTreeMap<String, String>) -> Result<(), String> {
        let parent = &self.edit.view.node.harness;
        self.program = match self.editor.overwrite(parent, files) {
            Ok(edited) => Arc::new(edited),
            Err(fault) if fault.outcome == Outcome::Unchanged => parent.clone(),
            Err(fault) => return Err(fault.reason),
        };
        Ok(())
    }

    /// Runs the program on the items with these `labels`, or else on those of the prompt.
    pub async fn run_trial(&mut self, labels: &[String]) -> Result<Answer> {
        let search = self.search;
        let view = &self.edit.view;
        if self.trials_left() == 0 {
            return Ok(Err("you have no trial to spend; finish your edit".into()));
        }
        let items = match self.items_for_trial(labels) {
            Ok(items) => items,
            Err(fault) => return Ok(Err(fault)),
        };
        self.trials += 1;
        if let Some(fault) = search.obstacle(self.edit, &self.program).await? {
            return Ok(Err(fault.reason));
        }
        let before = search.evaluate(&view.node.harness, &items).await?;
        let after = search.evaluate(&self.program, &items).await?;
        let folder = format!("trials/{}", self.trials);
        self.files.add_traces(&folder, &self.program, &items);

        let mut results = ItemResult::zip(&items, &after.verdicts);
        let mut rows = Vec::new();
        for (new, old) in results.iter().zip(&before.verdicts) {
            let shown = |score: Option<f64>| score.filter(|_| view.scope.shows_scores);
            rows.push(json!({
                "item": new.item.label(),
                "status": new.verdict.status,
                "score": shown(new.verdict.score),
                "before": shown(old.score),
            }));
        }
        if view.scope.shows_scores {
            search.sort_worst_first(&mut results);
        }
        results.truncate(SHOWN_RESULTS);
        let cases = search.cases(
            &view.scope,
            &results,
            ANSWER_BYTES / 2,
            &mut search.seen(&[]),
        )?;
        let variables = json!({
            "rows": rows,
            "usage": search.usage(&after.verdicts),
            "folder": folder,
            "cases": cases,
        });
        let answer = search.templates.render("agent/trial", &variables)?;
        Ok(Ok(answer.trim().into()))
    }

    fn items_for_trial(&self, labels: &[String]) -> Result<Vec<Item>, String> {
        let view = &self.edit.view;
        let most = most_items(self.search);
        if view.scope.items.is_empty() {
            return Err("the task has no training items".into());
        }
        if labels.len() > most {
            return Err(format!("a trial has at most {most} items"));
        }
        if labels.is_empty() {
            let sources: [&[Item]; 3] = [&self.edit.check_items, &view.ranked, &view.scope.items];
            let items = sources.into_iter().find(|items| !items.is_empty());
            return Ok(items.into_iter().flatten().take(most).cloned().collect());
        }
        let mut items = Vec::new();
        for label in labels {
            let label = label.trim_end_matches(".md");
            let item = view.scope.items.iter().find(|item| item.label() == label);
            let item = item.ok_or_else(|| format!("there is no training item `{label:.40}`"))?;
            items.push(item.clone());
        }
        Ok(items)
    }

    /// Ends the work, unless the program does not load or crashes, and may still be repaired.
    async fn submit(&mut self, summary: String) -> Result<Answer> {
        let search = self.search;
        let edit = self.edit;
        if let Some(fault) = search.obstacle(self.edit, &self.program).await? {
            if self.repairs < edit.repairs {
                self.repairs += 1;
                return Ok(Err(fault.reason));
            }
        } else if self.crash_repairs < edit.crash_repairs {
            let checking = search.check(&edit.view, &self.program, &edit.check_items);
            let crashes = checking.await?.crashes;
            if !crashes.is_empty() {
                self.crash_repairs += 1;
                let variables = json!({"crashes": crashes});
                let complaint = search.templates.render("agent/crash", &variables)?;
                return Ok(Err(complaint.trim().into()));
            }
        }
        self.summary = Some(summary);
        Ok(Ok("Submitted.".into()))
    }
}

/// What a tool tells the agent: its result, or what was wrong with the call.
pub(super) type Answer = Result<String, String>;

/// `path` without the marks that models put around it. The top folder is empty.
fn tidy(path: Option<&str>) -> &str {
    let path = path.unwrap_or_default().trim().trim_start_matches("./");
    match path.trim_matches('/') {
        "." => "",
        path => path,
    }
}
