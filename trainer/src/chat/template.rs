//! The checkpoint's chat template, rendered as transformers renders it.

use std::path::Path;

use coevo_core::abi::{Message, ToolSpec};
use coevo_core::{Error, Result};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Value as Jinja};
use minijinja::{Environment, ErrorKind};
use serde_json::{Map, Value, json};

use super::calls::CallFormat;
use crate::checkpoint::TEMPLATE;
use crate::files::damaged;

const NAME: &str = "chat template";

pub struct Template {
    environment: Environment<'static>,
    /// The variables `bos_token`, `eos_token` and so on.
    special_tokens: Map<String, Value>,
    takes_tools: bool,
    call_format: CallFormat,
}

/// A special token of `tokenizer_config.json`, which is its text or an object that holds it.
pub fn token_text(token: &Value) -> Option<&str> {
    token.as_str().or_else(|| token["content"].as_str())
}

/// The template in `tokenizer_config.json`, which holds either one, or a list of named ones.
fn embedded_template(tokenizer_config: &Value) -> Option<&str> {
    match &tokenizer_config["chat_template"] {
        Value::Array(templates) => {
            let default = templates.iter().find(|named| named["name"] == "default")?;
            default["template"].as_str()
        }
        template => template.as_str(),
    }
}

impl Template {
    pub fn load(folder: &Path, tokenizer_config: &Value) -> Result<Self> {
        let path = folder.join(TEMPLATE);
        let source = if path.exists() {
            std::fs::read_to_string(&path).map_err(|error| Error::unreadable(&path, error))?
        } else if let Some(source) = embedded_template(tokenizer_config) {
            source.to_owned()
        } else {
            let hint = format!(
                "use the model's instruction-tuned variant, or add a `{TEMPLATE}` to its folder"
            );
            return Err(Error::input("the checkpoint has no chat template").hint(hint));
        };
        Self::new(source, tokenizer_config).map_err(|error| damaged(folder, error))
    }

    fn new(mut source: String, tokenizer_config: &Value) -> Result<Self, minijinja::Error> {
        // transformers adds a `generation` block, which only marks the assistant's text. minijinja
        // lacks it, so it becomes a block that is always rendered.
        for open in ["{% ", "{%- "] {
            source = source.replace(&format!("{open}generation "), &format!("{open}if true "));
            source = source.replace(&format!("{open}endgeneration "), &format!("{open}endif "));
        }
        let mut environment = Environment::new();
        environment.set_syntax(
            SyntaxConfig::builder()
                .trim_blocks(true)
                .lstrip_blocks(true)
                .build()?,
        );
        environment
            .set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_filter("tojson", to_json);
        environment.add_function("strftime_now", fixed_date);
        environment.add_function(
            "raise_exception",
            |message: String| -> Result<String, minijinja::Error> {
                Err(minijinja::Error::new(ErrorKind::InvalidOperation, message))
            },
        );
        let takes_tools = source.contains("tools");
        let call_format = CallFormat::of_template(&source);
        environment.add_template_owned(NAME, source)?;
        let mut special_tokens = Map::new();
        for (key, token) in tokenizer_config.as_object().into_iter().flatten() {
            if key.ends_with("_token")
                && let Some(text) = token_text(token)
            {
                special_tokens.insert(key.clone(), text.into());
            }
        }
        Ok(Self {
            environment,
            special_tokens,
            takes_tools,
            call_format,
        })
    }

    /// The conversation, up to where the assistant's reply begins.
    pub fn render(
        &self,
        messages: &[Message],
        tools: &[ToolSpec],
        thinking: Option<bool>,
    ) -> Result<String> {
        if !tools.is_empty() && !self.takes_tools {
            // Only the cause of a refusal reaches a candidate or a harness, so it has the remedy.
            return Err(Error::refused(
                "this model's chat template has no place for tools; use a model that calls tools, \
                 such as Qwen3, or for a policy set `search.proposer = \"reply\"`",
            ));
        }
        self.fill(messages, tools, thinking).map_err(|error| {
            Error::refused(format!("the model cannot take these messages: {error}"))
        })
    }

    fn fill(
        &self,
        messages: &[Message],
        tools: &[ToolSpec],
        thinking: Option<bool>,
    ) -> Result<String, minijinja::Error> {
        let dumps = |json: &Value| to_json(&to_jinja(json), no_options());
        let message = |message| self.call_format.message(message, dumps);
        let mut context = Value::Object(self.special_tokens.clone());
        context["messages"] = messages.iter().map(message).collect::<Result<_, _>>()?;
        let tools: Vec<_> = tools
            .iter()
            .map(|tool| json!({ "type": "function", "function": tool }))
            .collect();
        context["tools"] = (!tools.is_empty()).then_some(tools).into();
        context["add_generation_prompt"] = true.into();
        if let Some(thinking) = thinking {
            context["enable_thinking"] = thinking.into();
        }
        let template = self.environment.get_template(NAME)?;
        template.render(to_jinja(&context))
    }
}

fn to_jinja(json: &Value) -> Jinja {
    match json {
        Value::Null => ().into(),
        Value::Bool(truth) => (*truth).into(),
        Value::Number(number) => number
            .as_i64()
            .map_or_else(|| number.as_f64().into(), Into::into),
        Value::String(text) => text.into(),
        Value::Array(items) => items.iter().map(to_jinja).collect(),
        Value::Object(fields) => Jinja::from_pairs(
            fields
                .iter()
                .map(|(key, value)| (key.as_str(), to_jinja(value))),
        ),
    }
}

fn no_options() -> Kwargs {
    Kwargs::from_iter::<[(&str, Jinja); 0]>([])
}

/// Python's `json.dumps`: minijinja's own filter, without its escapes for HTML.
fn to_json(value: &Jinja, options: Kwargs) -> Result<String, minijinja::Error> {
    let json = minijinja::filters::tojson(value, options.get("indent")?, no_options())?;
    let unescape = |part: &str| {
        part.replace("\\u003c", "<")
            .replace("\\u003e", ">")
            .replace("\\u0026", "&")
            .replace("\\u0027", "'")
    };
    // An escaped backslash starts no escape, so the text is unescaped between those.
    Ok(json
        .to_string()
        .split("\\\\")
        .map(unescape)
        .collect::<Vec<_>>()
        .join("\\\\"))
}

/// Stands in for `strftime_now`, so that runs repeat. The date is the one that Llama 3's template
/// uses when it has no clock.
fn fixed_date(format: String) -> String {
    let fields = [
        ("%Y", "2024"),
        ("%m", "07"),
        ("%d", "26"),
        ("%b", "Jul"),
        ("%B", "July"),
        ("%A", "Friday"),
    ];
    fields
        .iter()
        .fold(format, |text, (field, value)| text.replace(field, value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn templates_have_what_transformers_gives_them() {
        let source = "{{ bos_token }}{{ strftime_now('%d %b %Y') }}\n  {% for m in messages %}\n\
            {% if m.role == 'tool' %}{{ raise_exception('no tools') }}{% endif %}\
            {% generation %}{{ m.content.strip() }}{% endgeneration %}{% break %}{% endfor %}\
            {{ tools[0].function | tojson }}{{ enable_thinking is false }}";
        let template =
            Template::new(source.into(), &json!({ "bos_token": { "content": "<s>" } })).unwrap();
        let parameters = json!({ "z": [1, 0.5], "a": null });
        let tools = [ToolSpec {
            name: "f".into(),
            description: "<é's> \\u003c".into(),
            parameters,
        }];
        let rendered = template.render(
            &[Message::new("user", " a "), Message::new("user", "b")],
            &tools,
            Some(false),
        );
        let function = concat!(
            r#"{"name": "f", "description": "<é's> \\u003c", "#,
            r#""parameters": {"z": [1, 0.5], "a": null}}"#,
        );
        assert_eq!(
            rendered.unwrap(),
            format!("<s>26 Jul 2024\na{function}True")
        );

        let error = template
            .render(&[Message::new("tool", "")], &tools, None)
            .unwrap_err();
        assert!(
            error.kind == coevo_core::ErrorKind::Refused && error.cause.contains("no tools"),
            "{error}"
        );
    }
}
