//! The system message and the request for an edit, as coevo's templates.

use std::path::PathBuf;

use coevo_core::service::progress::Progress;
use coevo_core::{Error, Result, text};

use super::config::Config;
use crate::task::read_text;

const DEFAULT_SYSTEM: &str =
    "You improve programs by editing them, guided by how an evaluator scores them.";

/// The template that stands for each of OpenEvolve's placeholders.
const PLACEHOLDERS: [(&str, &str); 9] = [
    ("current_program", "{{ files[0].text }}"),
    ("fitness_score", "{{ score | round(4) }}"),
    (
        "metrics",
        "{% for name, value in metrics | items %}- {{ name }}: {{ value | round(4) }}\n{% endfor +%}",
    ),
    (
        "artifacts",
        "{% for case in cases %}{{ case.trace }}{% endfor +%}",
    ),
    ("evolution_history", "{{ context }}"),
    ("improvement_areas", "whatever raises the score"),
    ("feature_coords", ""),
    ("feature_dimensions", "FEATURES"),
    ("language", "LANGUAGE"),
];

pub struct Prompts {
    pub system: String,
    pub edit: String,
}

impl Prompts {
    pub fn new(
        config: &Config,
        language: &str,
        features: &[String],
        progress: &dyn Progress,
    ) -> Result<Self> {
        let folder = template_folder(config, progress);
        let file = |name: &str| {
            folder
                .as_ref()
                .map(|folder| folder.join(format!("{name}.txt")))
                .filter(|path| path.is_file())
        };

        // The message is its own text, unless it names a template.
        let system = config
            .text("prompt.system_message")
            .or(config.text("llm.system_message"))
            .unwrap_or("system_message");
        let system = match file(system) {
            Some(path) => read_text(&path)?,
            None if system == "system_message" => DEFAULT_SYSTEM.into(),
            None => system.into(),
        };
        let fill = |template: &str| {
            template
                .replace("LANGUAGE", &literal(language))
                .replace("FEATURES", &literal(&features.join(", ")))
        };
        let edit = match file(if config.is_on("diff_based_evolution") {
            "diff_user"
        } else {
            "full_rewrite_user"
        }) {
            Some(path) => {
                convert(&read_text(&path)?, fill).map_err(|error| error.context(path.display()))?
            }
            None => fill(include_str!("edit.j2")),
        };
        Ok(Self {
            system: literal(&system),
            edit,
        })
    }
}

/// `prompt.template_dir`, from the configuration's folder or else from the current one.
fn template_folder(config: &Config, progress: &dyn Progress) -> Option<PathBuf> {
    let name = config.text("prompt.template_dir")?;
    let folder = [config.path.with_file_name(".").join(name), name.into()]
        .into_iter()
        .find(|folder| folder.is_dir());
    progress.warn(&match folder {
        Some(_) => format!(
            "of `{name}`, only the system message, diff_user.txt and full_rewrite_user.txt are used"
        ),
        None => format!(
            "`prompt.template_dir` names `{name}`, which is no folder; coevo's own wording is used"
        ),
    });
    folder
}

/// A template that gives `text`.
fn literal(text: &str) -> String {
    text.replace('{', "{{ \"{\" }}")
}

/// The template for a Python format string. `fill` completes each placeholder's own.
fn convert(mut rest: &str, fill: impl Fn(&str) -> String) -> Result<String> {
    let mut template = String::new();
    while let Some(brace) = rest.find(['{', '}']) {
        template += &rest[..brace];
        rest = &rest[brace..];
        if rest.starts_with("{{") || rest.starts_with("}}") {
            template += &literal(&rest[..1]);
            rest = &rest[2..];
            continue;
        }
        let (field, after) = rest
            .strip_prefix('{')
            .and_then(|rest| rest.split_once('}'))
            .ok_or_else(|| {
                Error::input("a brace has no partner")
                    .hint("write a brace that is no placeholder twice")
            })?;
        let name = field.split([':', '!']).next().unwrap_or(field);
        let (_, own) = PLACEHOLDERS
            .iter()
            .find(|(known, _)| *known == name)
            .ok_or_else(|| {
                Error::input(format!("unknown placeholder `{{{}}}`", text::cut(name, 60)))
                    .hint(text::suggest(name, PLACEHOLDERS.map(|(known, _)| known)))
            })?;
        template += &fill(own);
        rest = after;
    }
    Ok(template + rest)
}
