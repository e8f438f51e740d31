//! The `environment` of a prompt: what a model must know to write a harness for one task.
//!
//! The text is written once, when a run starts, and is kept in the run's recipe. It goes to the
//! policy, so it holds no value of any record, no body of a tool, and no path, URL or key.
//! The calls are read from the SDKs' own sources, and tests hold the other claims to real guests.

mod python;
mod rust;
mod sandbox;

use std::path::Path;

use coevo_core::Result;
use coevo_core::gateway::bare_name;
use coevo_core::service::model::{ModelSettings, ModelSource};
use coevo_core::service::sandbox::Backend;
use coevo_core::service::verifier::Aggregate;
use coevo_verifiers::{Field, Interface, Loaded, ToolDescription};

use crate::Task;
use crate::task::is_trainable;

const BRIDGE: &str = "Clients of OpenAI's and Anthropic's APIs work too, with the base URL and the \
    key that their usual variables hold. They can only ask for chat replies, and each request is a \
    call like `coevo.chat`. A `model` that is not one of the names above means the executor.";

/// What the harness is written in.
#[derive(Clone, Copy, PartialEq)]
enum Language {
    Python,
    Rust,
    /// Whatever an OpenEvolve evaluator takes. The evaluator itself is Python.
    Evaluated,
}

/// Which parts of an SDK a harness can use.
#[derive(Clone, Copy)]
struct Granted {
    models: bool,
    solvers: bool,
    tools: bool,
}

/// The environment of `task`, in Markdown under one heading and with no newline at its end.
pub(crate) fn describe(task: &Task, loaded: &Loaded) -> Result<String> {
    let interface = loaded.interface()?;
    if interface.calls_solve && task.snapshot.harness.is_prompt() {
        return Ok(of_prompt(task, &interface));
    }
    let language = if !interface.calls_solve {
        Language::Evaluated
    } else if task.snapshot.harness.entry == rust::MANIFEST {
        Language::Rust
    } else {
        Language::Python
    };
    let may_call = language != Language::Evaluated && task.file.limits.calls > 0;
    let granted = Granted {
        models: may_call && !task.file.grants.models.is_empty(),
        solvers: may_call,
        tools: may_call && !task.file.grants.tools.is_empty(),
    };

    let mut blocks = vec!["# Environment".into(), entry_point(&interface, language)];
    match language {
        Language::Python => blocks.push(python::sdk(granted)),
        Language::Rust => blocks.push(rust::sdk(&task.snapshot.harness, granted)),
        Language::Evaluated => {}
    }
    if granted.models {
        blocks.push(models(task));
    }
    if granted.models && language == Language::Python && task.file.sandbox.kind == Backend::Native {
        blocks.push(BRIDGE.into());
    }
    if !task.snapshot.corpus.is_empty() {
        let names = code_list(task.snapshot.corpus.0.keys());
        blocks.push(format!(
            "## Files\nThe harness can read these by their relative paths, and cannot change them. \
             You are not shown what they hold: {names}."
        ));
    }
    if granted.tools {
        blocks.push(tools(task, &interface, language));
    }
    blocks.push(sandbox::limits(task, language, granted));
    blocks.push(sandbox::describe(task, language, granted));
    Ok(blocks.join("\n\n"))
}

/// How the harness is called, with what, and what it must return.
fn entry_point(interface: &Interface, language: Language) -> String {
    let mut text = String::from(match language {
        Language::Python => {
            "The harness is a Python program. Its `solve(item)` is called once for each item, in a \
             fresh sandbox, so nothing lasts from one item to the next. It returns a value that \
             JSON can hold (no NaN, infinity or set). An uncaught exception fails the item."
        }
        Language::Rust => {
            "The harness is a Rust crate. The function that it exports with `harness!` is called \
             once for each item, in a fresh sandbox, so nothing lasts from one item to the next. \
             An `Err` or a panic fails the item."
        }
        Language::Evaluated => {
            return "The program is one file. An evaluator, which you cannot see or change, loads \
                    that file and scores it in a fresh sandbox. Keep the names, parameters and \
                    forms of result that the program has, since the evaluator may rely on them."
                .into();
        }
    });
    text += &item_and_output(interface);
    text
}

/// The environment of a harness that is a bare prompt.
fn of_prompt(task: &Task, interface: &Interface) -> String {
    let members: Vec<_> = task.models("executor").iter().map(model).collect();
    format!(
        "# Environment\n\nThe program is a prompt in plain text, and not code. For each item it is \
         sent once to {}, whose reply is the output.{}\n\nIf the prompt names a field in braces, \
         as in `{{name}}`, each such name is replaced by that field, and the result is the user's \
         message. If it names none, it is the system message, and the item is the user's. The \
         prompt and the reply together may have {} tokens.",
        members.join(" or "),
        item_and_output(interface),
        task.file.limits.tokens
    )
}

/// What must be returned, and then a paragraph on the fields of an item.
fn item_and_output(interface: &Interface) -> String {
    let mut text = String::new();
    if let Some(output) = interface.expected_output {
        text += &format!(" The output must be {output}.");
    }
    text += match interface.aggregate {
        Aggregate::Mean => "",
        Aggregate::MacroF1 => {
            " The score on many items is their macro-F1, so a rare label counts as much as a \
             common one."
        }
        Aggregate::Script => {
            " The score on many items is the task's own function of them all, and not their mean."
        }
    };
    if !interface.fields.is_empty() {
        let fields: Vec<_> = interface.fields.iter().map(field).collect();
        let fields = fields.join(", ");
        text += &format!("\n\nAn item is a JSON object with only these fields: {fields}.");
    }
    text
}

fn field(field: &Field) -> String {
    match &field.json_type {
        Some(json_type) => format!("`{}` ({json_type})", field.name),
        None => format!("`{}`", field.name),
    }
}

/// The models behind each granted role.
fn models(task: &Task) -> String {
    let mut lines = vec!["## Models".to_owned()];
    for role in &task.file.grants.models {
        let members: Vec<_> = task.models(role).iter().map(model).collect();
        lines.push(format!("- `{role}` is {}.", members.join(" or ")));
    }
    lines.push(
        "A request that is repeated within an item is sampled anew. Another harness that makes the \
         same request on that item gets the same reply."
            .into(),
    );
    lines.join("\n")
}

/// A model's name, and the settings that a call gets unless it has its own.
fn model(settings: &ModelSettings) -> String {
    let mut defaults = Vec::new();
    if let Some(tokens) = settings.max_tokens {
        defaults.push(format!("`max_tokens` {tokens}"));
    }
    defaults.push(match settings.temperature {
        Some(temperature) => format!("`temperature` {temperature}"),
        None if is_trainable(settings) => "`temperature` 0".into(),
        None => "its server's `temperature`".into(),
    });
    let name = portable_name(&settings.name);
    format!("{name} (by default, {})", defaults.join(" and "))
}

/// `name` without a base URL, and with only the last part of a folder's path.
fn portable_name(name: &str) -> String {
    let last_part = |path: &Path| {
        let part = path.file_name().unwrap_or("a local model".as_ref());
        part.to_string_lossy().into_owned()
    };
    match ModelSource::parse(name) {
        Ok(ModelSource::Folder(path)) => last_part(&path),
        // A server such as vLLM may name its model by the folder that it was loaded from.
        Ok(ModelSource::Endpoint { model, .. }) if model.starts_with(['/', '.', '~']) => {
            last_part(model.as_ref())
        }
        _ => bare_name(name).into(),
    }
}

/// The signature and the docstring of each granted tool.
fn tools(task: &Task, interface: &Interface, language: Language) -> String {
    let usage = match language {
        Language::Rust => "Call one as `tool(\"name\", json!({\"parameter\": value}))`.",
        _ => "Call one as `coevo.tool(\"name\", parameter=value)`, with keywords only.",
    };
    let mut lines = vec!["## Tools".to_owned(), usage.into()];
    for name in &task.file.grants.tools {
        let mut built_in = interface.built_in_tools.iter();
        let description = match built_in.find(|tool| tool.name == *name) {
            Some(tool) => Some(tool.clone()),
            None => python::tool(interface.tools_source.unwrap_or_default(), name),
        };
        lines.push(match description {
            Some(ToolDescription {
                signature,
                docstring,
                ..
            }) => format!("- `{name}{signature}` {docstring}")
                .trim_end()
                .into(),
            // `tools.py` may import the function, or make it as it loads.
            None => format!("- `{name}(...)`"),
        });
    }
    lines.join("\n")
}

/// `text` with one space wherever it has any white space.
fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Each of `names` as code, with commas between them.
fn code_list(names: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    let quoted: Vec<_> = names.into_iter().map(|name| format!("`{name}`")).collect();
    quoted.join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_model_is_named_without_its_address_or_folder() {
        for (name, shown) in [
            ("openai/org/m@http://127.0.0.1:9/v1", "openai/org/m"),
            ("openai//home/me/m@http://127.0.0.1:9/v1", "m"),
            ("/home/me/models/small", "small"),
            ("hf/org/m", "hf/org/m"),
        ] {
            assert_eq!(portable_name(name), shown);
        }
    }
}
