//! A guest's host calls, its standard streams and the scorer's artifacts, as a prompt shows them.

use coevo_core::Result;
use coevo_core::dispatch::Event;
use coevo_core::service::verifier::Verdict;
use serde_json::{Value, json};

use crate::templates::Templates;

/// A trace that must lose events still shows this many.
const LEAST_EVENTS: usize = 4;

#[derive(Default)]
pub(super) struct Trace {
    calls: Vec<Part>,
    /// The standard streams, and then the artifacts.
    named_texts: Vec<Part>,
}

/// One event, or one named text.
struct Part {
    /// The name of the prompt that puts it into words.
    prompt: &'static str,
    /// The prompt's variables that are never cut, such as a status or a finish reason.
    labels: Value,
    /// The prompt's variables whose length a guest or a model decided.
    texts: Vec<Text>,
}

struct Text {
    variable: &'static str,
    text: String,
}

impl Trace {
    pub fn of(verdict: &Verdict) -> Self {
        let streams = [("stdout", &verdict.stdout), ("stderr", &verdict.stderr)];
        let artifacts = verdict.artifacts.iter();
        let artifacts = artifacts.map(|(name, text)| (name.as_str(), text));
        let mut named_texts = Vec::new();
        for (name, text) in streams.into_iter().chain(artifacts) {
            if !text.is_empty() {
                let part = Part::new("trace/text", json!({"name": name}));
                named_texts.push(part.with("text", text.trim_end()));
            }
        }
        Self {
            calls: verdict.trace.iter().map(Part::of_call).collect(),
            named_texts,
        }
    }

    /// A drawing is for people. To a model it is a long text that says little.
    pub fn leave_out_drawings(&mut self) {
        self.named_texts.retain(|part| !part.is_drawing());
    }

    /// Keeps the first and the last calls, about `most` in all.
    pub fn keep_ends(&mut self, most: usize) {
        let half = most.max(LEAST_EVENTS) / 2;
        let skipped = half..self.calls.len().saturating_sub(half);
        if skipped.len() > 1 {
            let mark = Part::new("trace/skipped", json!({"count": skipped.len()}));
            self.calls.splice(skipped, [mark]);
        }
    }

    /// Every text that may be cut, in the order in which it is shown.
    pub fn texts(&mut self) -> impl Iterator<Item = &mut String> {
        let parts = self.calls.iter_mut().chain(&mut self.named_texts);
        parts.flat_map(|part| part.texts.iter_mut().map(|text| &mut text.text))
    }

    pub fn render(&self, templates: &Templates) -> Result<String> {
        let mut rendered = Vec::new();
        for part in self.calls.iter().chain(&self.named_texts) {
            let mut variables = part.labels.clone();
            for Text { variable, text } in &part.texts {
                variables[variable] = json!(text);
            }
            rendered.push(templates.render(part.prompt, &variables)?);
        }
        Ok(rendered.join("\n"))
    }
}

impl Part {
    fn new(prompt: &'static str, labels: Value) -> Self {
        Self {
            prompt,
            labels,
            texts: Vec::new(),
        }
    }

    fn with(mut self, variable: &'static str, text: &str) -> Self {
        let text = text.into();
        self.texts.push(Text { variable, text });
        self
    }

    fn of_call(call: &Event) -> Self {
        match call {
            Event::Chat {
                model,
                prompt,
                reply,
                finish,
            } => Self::new("trace/chat", json!({"model": model, "finish": finish}))
                .with("prompt", prompt)
                .with("reply", reply),
            Event::Run { source, stdin, ran } => {
                Self::new("trace/run", json!({"status": ran.status}))
                    .with("source", source)
                    .with("stdin", stdin)
                    .with("stdout", &ran.stdout)
                    .with("stderr", &ran.stderr)
            }
            Event::Tool { name, args, result } => Self::new("trace/tool", json!({"name": name}))
                .with("args", args)
                .with("result", result),
            Event::Note { text } => Self::new("trace/note", json!({})).with("text", text),
            Event::Refused { error } => {
                Self::new("trace/refused", json!({})).with("error", &json!(error).to_string())
            }
        }
    }

    fn is_drawing(&self) -> bool {
        let name = self.labels["name"].as_str().unwrap_or_default();
        let is_image = |Text { text, .. }: &Text| {
            let text = text.trim_start();
            text.starts_with("data:image/") || (text.starts_with('<') && text.ends_with("</svg>"))
        };
        name.ends_with(".svg") || self.texts.iter().any(is_image)
    }
}

#[cfg(test)]
mod tests {
    use coevo_core::abi::{Finish, Ran, Status};

    use super::*;

    fn rendered(trace: &Trace) -> String {
        let templates = Templates::new(crate::prompts(), "");
        trace.render(&templates).unwrap()
    }

    #[test]
    fn a_trace_shows_every_kind_of_call_and_escapes_nothing() {
        let refusal = json!({"kind": "denied", "message": "no \"net\""});
        let chat = |finish| Event::Chat {
            model: "executor".into(),
            prompt: "<a> & {{ b }}".into(),
            reply: "'c'".into(),
            finish,
        };
        let verdict = Verdict {
            trace: vec![
                chat(Finish::Stop),
                chat(Finish::Length),
                Event::Run {
                    source: "print(1)".into(),
                    stdin: "in".into(),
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
            "[asked the executor]\n<a> & {{{{ b }}}}\n[it replied]\n'c'\n\
             [asked the executor]\n<a> & {{{{ b }}}}\n[it replied, and finished with `length`]\n\
             'c'\n\
             [ran]\nprint(1)\n[its stdin]\nin\n[it ended with `invalid-output`]\n\
             [its stdout]\n1\n[its stderr]\noops\n\
             [tool] sql([1]) -> null\n[note] hm\n[refused] {refusal}\n\
             [stderr]\nwarned\n[plot]\n*"
        );
        assert_eq!(rendered(&Trace::of(&verdict)), expected);
    }

    #[test]
    fn a_long_trace_keeps_its_ends_and_loses_its_drawings() {
        let note = |n: u32| Event::Note {
            text: n.to_string(),
        };
        let artifacts = [("a.svg", "?"), ("b", "<svg></svg>\n"), ("log", "kept")];
        let mut trace = Trace::of(&Verdict {
            trace: (1..=9).map(note).collect(),
            artifacts: artifacts.map(|(a, b)| (a.into(), b.into())).into(),
            ..Verdict::default()
        });
        trace.leave_out_drawings();
        trace.keep_ends(4);
        assert_eq!(
            rendered(&trace),
            "[note] 1\n[note] 2\n[5 more calls]\n[note] 8\n[note] 9\n[log]\nkept"
        );
    }
}
