//! The `EVOLVE-BLOCK` markers, which bound what an edit may change. They are for the policy alone.

use serde_json::Value;

use crate::Harness;
use crate::abi::{Chat, Image, Message, Part, ResponseFormat};

pub const START: &str = "EVOLVE-BLOCK-START";
pub const END: &str = "EVOLVE-BLOCK-END";

/// In these files a marker is a comment, which the program never reads.
const SOURCE_SUFFIXES: [&str; 2] = [".py", ".rs"];

/// Whether `line` is `marker` in a comment of any language, as opposed to a mention of it.
pub fn is_marker(line: &str, marker: &str) -> bool {
    let Some((before, _)) = line.split_once(marker) else {
        return false;
    };
    let is_prose = before.contains(|c: char| c.is_alphanumeric() || c == '`');
    let has_comment_sign = !before.trim().is_empty();
    (has_comment_sign && !is_prose) || line.trim() == marker
}

/// Marker lines as they are written, such as `<!-- EVOLVE-BLOCK-START -->`.
#[derive(Clone, Debug, Default)]
pub struct Markers(Vec<String>);

impl Markers {
    /// Those in the files of `harness` that it may read as text.
    pub fn of(harness: &Harness) -> Self {
        let is_source = |path: &str| SOURCE_SUFFIXES.iter().any(|end| path.ends_with(end));
        let text_files = harness.files.iter().filter(|(path, _)| !is_source(path));
        Self::within(text_files.map(|(_, text)| text.as_str()))
    }

    pub fn within<'a>(texts: impl IntoIterator<Item = &'a str>) -> Self {
        let lines = texts.into_iter().flat_map(str::lines);
        let mut markers: Vec<String> = lines
            .filter(|line| is_marker(line, START) || is_marker(line, END))
            .map(|line| line.trim().into())
            .collect();
        // A bare marker is also a part of one in a comment, so the longer goes first.
        markers.sort_by(|a, b| b.len().cmp(&a.len()).then(a.cmp(b)));
        markers.dedup();
        Self(markers)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `text` without the markers, also where it has joined their lines to others.
    pub fn remove_from(&self, text: &str) -> String {
        let is_whole_line = |line: &str| self.0.iter().any(|marker| marker == line.trim());
        let lines = text.split_inclusive('\n');
        let mut kept: String = lines.filter(|line| !is_whole_line(line)).collect();
        for marker in &self.0 {
            kept = kept.replace(marker, "");
        }
        kept
    }

    /// Takes them out of every text of `chat` that a model reads.
    pub fn remove_from_chat(&self, chat: &mut Chat) {
        if self.is_empty() {
            return;
        }
        for message in &mut chat.messages {
            self.remove_from_message(message);
        }
        chat.prefill = chat.prefill.as_ref().map(|text| self.remove_from(text));
        for tool in &mut chat.tools {
            tool.description = self.remove_from(&tool.description);
            self.remove_from_json(&mut tool.parameters);
        }
        if let Some(ResponseFormat::JsonSchema { schema, .. }) = &mut chat.response_format {
            schema.values_mut().for_each(|it| self.remove_from_json(it));
        }
    }

    /// The message's images keep their places.
    fn remove_from_message(&self, message: &mut Message) {
        let mut content = String::new();
        let mut images = Vec::new();
        for part in message.parts() {
            match part {
                Part::Text(text) => content += &self.remove_from(text),
                Part::Image(image) => images.push(Image {
                    position: Some(content.chars().count()),
                    ..image.clone()
                }),
            }
        }
        message.content = content;
        message.images = images;
    }

    fn remove_from_json(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.remove_from(text),
            Value::Array(values) => values.iter_mut().for_each(|it| self.remove_from_json(it)),
            Value::Object(fields) => fields.values_mut().for_each(|it| self.remove_from_json(it)),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_of_a_request_keeps_a_marker() {
        let chat = |text: &str| -> Chat {
            let schema = serde_json::json!({"anyOf": [{"description": text}]});
            serde_json::from_value(serde_json::json!({
                "messages": [{"role": "user", "content": text}],
                "prefill": text,
                "tools": [{"name": "a", "description": text, "parameters": schema}],
                "response_format": {"type": "json_schema", "name": "b", "schema": schema},
            }))
            .unwrap()
        };
        let marked = format!("# {START}\nBe brief.\n# {END}\n");
        let mut sent = chat(&marked);
        Markers::within([marked.as_str()]).remove_from_chat(&mut sent);
        assert_eq!(sent, chat("Be brief.\n"));
    }

    #[test]
    fn markers_go_however_the_text_was_joined() {
        let prompt = "Be brief.\r\n  <!-- EVOLVE-BLOCK-START -->\r\nRule.\n# EVOLVE-BLOCK-END";
        let markers = Markers::of(&Harness::single("prompt.md", prompt));
        assert_eq!(markers.remove_from(prompt), "Be brief.\r\nRule.\n");
        let joined = prompt.split_whitespace().collect::<Vec<_>>().join(" ");
        assert_eq!(markers.remove_from(&joined), "Be brief.  Rule. ");
        assert!(Markers::of(&Harness::single("harness.py", prompt)).is_empty());
    }
}
