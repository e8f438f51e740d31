//! Making the [`View`] of a harness: running it for feedback, and hiding what a policy may not see.

use coevo_core::abi::{Message, Status};
use coevo_core::dispatch::Event;
use coevo_core::service::verifier::{Feedback, Verdict};
use coevo_core::text::cut;
use coevo_core::{Result, hash};
use rand::RngExt;
use rand::seq::IndexedRandom;
use serde_json::{Map, Value, json};

use super::items::abbreviated;
use super::{Item, Node, Search};
use crate::edit;
use crate::prompt::{Case, File, View};
use crate::templates::Templates;

/// A case gives one part in this many of its room to the output. The answer and the scorer's
/// remarks each get as much, the input twice as much, and the trace three times.
pub const OUTPUT_SHARE: usize = 8;

/// JSON of at most this many bytes is never cut, because the mark of a cut is about as long.
const UNCUT_BYTES: usize = 32;

impl Search {
    /// `node` with its results on a draw of training items. `label` names the draw.
    pub async fn view(&self, node: &Node, label: &str) -> Result<View> {
        let mut rng = self.rng(&format!("view/{label}"));
        let drawn = self.train().sample(&mut rng, self.settings.prompt.items);
        let drawn: Vec<_> = drawn.cloned().collect();
        self.view_on(node, &drawn, label).await
    }

    /// `node` with its worst results on `items`.
    pub async fn view_on(&self, node: &Node, items: &[Item], label: &str) -> Result<View> {
        let evaluation = self.evaluate(&node.harness, items).await?;
        let fitness = |verdict: &Verdict| verdict.score.map_or(f64::MIN, |s| self.fitness(s));
        let mut results: Vec<_> = items.iter().zip(&evaluation.verdicts).collect();
        results.sort_by(|(_, a), (_, b)| fitness(a).total_cmp(&fitness(b)));
        results.truncate(self.settings.prompt.cases);

        let room = self.settings.prompt.bytes / results.len().max(1);
        let mut cases = Vec::new();
        for (item, verdict) in results {
            cases.push(self.case(item, verdict, room)?);
        }
        let mut view = self.view_without_cases(node, label);
        view.set_cases(cases);
        Ok(view)
    }

    /// `node` with its files and scores alone. `label` names the draw of the block to change.
    pub fn view_without_cases(&self, node: &Node, label: &str) -> View {
        let blocks = edit::blocks(&node.harness);
        let mut rng = self.rng(&format!("block/{label}"));
        let block_index = rng.random_range(0..blocks.len().max(1) as u64) as usize;
        let block = blocks.get(block_index).map(edit::Block::unix_text);

        let mut files = Vec::new();
        for (path, text) in &node.harness.files {
            files.push(File::new(path, &cut(text, self.settings.max_file_bytes)));
        }
        View {
            goal: self.goal.clone(),
            score: Some(node.score),
            direction: self.direction(),
            metrics: node.metrics.clone(),
            files,
            format: self.settings.edit,
            bounded: !blocks.is_empty(),
            block: block.unwrap_or_default(),
            cases: Vec::new(),
            failures: Vec::new(),
            directive: None,
            context: String::new(),
            extra: Map::new(),
            node: node.clone(),
            block_index,
        }
    }

    /// What the feedback level shows of `verdict`, in about `room` bytes.
    pub fn case(&self, item: &Item, verdict: &Verdict, room: usize) -> Result<Case> {
        let perfect = self.perfect_score();
        let is_perfect = perfect.is_none() || verdict.score == perfect;
        let mut case = Case {
            label: item.label(),
            status: verdict.status,
            score: verdict.score,
            correct: verdict.status == Status::Ok && is_perfect,
            output_hash: abbreviated(&hash::of(&verdict.output)),
            input: Value::Null,
            answer: Value::Null,
            output: Value::Null,
            feedback: String::new(),
            trace: String::new(),
        };
        if self.settings.feedback == Feedback::Hashes {
            return Ok(case);
        }
        let shares = |count: usize| room.saturating_mul(count) / OUTPUT_SHARE;
        let shown = self.show(item)?;
        case.input = cut_json(&shown.input.unwrap_or_default(), shares(2));
        case.output = cut_json(&verdict.output, shares(1));
        case.feedback = cut(&verdict.feedback, shares(1)).into();
        case.trace = cut(&trace(&self.templates, verdict)?, shares(3)).into();
        if self.settings.feedback == Feedback::Answers {
            case.answer = cut_json(&shown.answer.unwrap_or_default(), shares(1));
        }
        Ok(case)
    }

    /// The task's system message, if it has one, and `template` filled as the user's.
    pub fn messages(&self, template: &str, view: &View) -> Result<Vec<Message>> {
        let mut messages = Vec::new();
        if let Some(system) = &self.settings.prompt.system {
            let text = self.templates.render_source(system, view)?;
            messages.push(Message::new("system", text.trim_end()));
        }
        let text = self.templates.render_source(template, view)?;
        messages.push(Message::new("user", text.trim_end()));
        Ok(messages)
    }
}

/// `value` in about `limit` bytes. An object keeps its fields if there is room for all of them.
fn cut_json(value: &Value, limit: usize) -> Value {
    let json = value.to_string();
    if json.len() <= limit.max(UNCUT_BYTES) {
        return value.clone();
    }
    let least_room =
        |fields: &Map<_, _>| -> usize { fields.keys().map(|key| key.len() + UNCUT_BYTES).sum() };
    match value {
        Value::String(text) => cut(text, limit).into(),
        Value::Object(fields) if least_room(fields) <= limit => fields
            .iter()
            .map(|(key, field)| (key.clone(), cut_json(field, limit / fields.len())))
            .collect(),
        _ => cut(&json, limit).into(),
    }
}

/// The guest's host calls, its standard streams and the scorer's artifacts, as one text.
fn trace(templates: &Templates, verdict: &Verdict) -> Result<String> {
    let mut parts = Vec::new();
    for call in &verdict.trace {
        parts.push(host_call(templates, call)?);
    }
    let streams = [("stdout", &verdict.stdout), ("stderr", &verdict.stderr)];
    let artifacts = verdict.artifacts.iter();
    let artifacts = artifacts.map(|(name, text)| (name.as_str(), text));
    for (name, text) in streams.into_iter().chain(artifacts) {
        if !text.is_empty() {
            let variables = json!({"name": name, "text": text.trim_end()});
            parts.push(templates.render("trace/text", &variables)?);
        }
    }
    Ok(parts.join("\n"))
}

fn host_call(templates: &Templates, call: &Event) -> Result<String> {
    match call {
        Event::Chat {
            model,
            prompt,
            reply,
            ..
        } => {
            let variables = json!({"model": model, "prompt": prompt, "reply": reply});
            templates.render("trace/chat", &variables)
        }
        Event::Run { source, ran } => {
            let variables = json!({
                "source": source,
                "status": ran.status.to_string(),
                "stdout": ran.stdout,
                "stderr": ran.stderr,
            });
            templates.render("trace/run", &variables)
        }
        Event::Tool { name, args, result } => {
            let variables = json!({"name": name, "args": args, "result": result});
            templates.render("trace/tool", &variables)
        }
        Event::Note { text } => templates.render("trace/note", &json!({"text": text})),
        Event::Refused { error } => {
            let variables = json!({"error": json!(error).to_string()});
            templates.render("trace/refused", &variables)
        }
    }
}

#[cfg(test)]
mod tests {
    use coevo_core::abi::{Finish, Ran};

    use super::*;

    #[test]
    fn a_trace_shows_every_kind_of_call_and_escapes_nothing() {
        let refusal = json!({"kind": "denied", "message": "no \"net\""});
        let verdict = Verdict {
            trace: vec![
                Event::Chat {
                    model: "executor".into(),
                    prompt: "<a> & {{ b }}\n".into(),
                    reply: "'c'".into(),
                    finish: Finish::Stop,
                },
                Event::Run {
                    source: "print(1)".into(),
                    ran: Ran {
                        status: Status::InvalidOutput,
                        stdout: "1\n".into(),
                        stderr: "oops\n".into(),
                    },
                },
                Event::Tool {
                    name: "sql".into(),
                    args: "[1]".into(),
                    result: "null".into(),
                },
                Event::Note { text: "hm".into() },
                Event::Refused {
                    error: serde_json::from_value(refusal.clone()).unwrap(),
                },
            ],
            stderr: "warned\n".into(),
            artifacts: [("plot".into(), "*".into())].into(),
            ..Verdict::default()
        };
        let expected = format!(
            "[asked the executor]\n<a> & {{{{ b }}}}\n\n[it replied]\n'c'\n\
             [ran]\nprint(1)\n[invalid-output]\n1\noops\n\n\
             [tool] sql([1]) -> null\n[note] hm\n[refused] {refusal}\n\
             [stderr]\nwarned\n[plot]\n*"
        );
        let templates = Templates::new(crate::prompts());
        assert_eq!(trace(&templates, &verdict).unwrap(), expected);
    }
}
