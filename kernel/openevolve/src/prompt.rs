//! A project's system message and its request for an edit, as coevo's templates.

use std::path::{Path, PathBuf};

use coevo_core::service::progress::Progress;
use coevo_core::{Error, Result, text};
use coevo_run::task::read_text;

use crate::config::Config;
use crate::defaults::PromptDefaults;

/// The name of OpenEvolve's own template for the system message.
const SYSTEM_TEMPLATE: &str = "system_message";
/// The names of its templates that ask for an edit.
const DIFF_TEMPLATE: &str = "diff_user";
const REWRITE_TEMPLATE: &str = "full_rewrite_user";
/// The most bytes of an unknown placeholder that an error quotes.
const MAX_QUOTED_BYTES: usize = 60;

pub struct Templates {
    pub system: String,
    pub edit: String,
    /// Each island's own system message as plain text, which is empty where it has none.
    pub island_messages: Vec<String>,
}

impl Templates {
    pub fn new(
        config: &Config,
        defaults: &PromptDefaults,
        language: &str,
        features: &[String],
        mixes_formats: bool,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let folder = template_folder(config, progress);
        let folder = folder.as_deref();

        // The message is its own text, unless it names a template.
        let message = config
            .text("prompt.system_message")
            .or(config.text("llm.system_message"))
            .unwrap_or(SYSTEM_TEMPLATE);
        let message_text = |message: &str| match template_file(folder, message) {
            Some(path) => read_text(&path),
            None if message == SYSTEM_TEMPLATE => Ok(defaults.system.clone()),
            None => Ok(message.into()),
        };
        let system = message_text(message)?;
        let island_messages = config.texts("prompt.island_system_messages").into_iter();
        let island_messages = island_messages.map(message_text).collect::<Result<_>>()?;

        let converter = Converter {
            defaults,
            language,
            features,
        };
        let request = |name| match template_file(folder, name) {
            Some(path) => converter
                .convert(&read_text(&path)?)
                .map_err(|e| e.context(path.display())),
            None => Ok(converter.fill(&defaults.edit)),
        };
        let edit = if !config.is_on("diff_based_evolution") {
            request(REWRITE_TEMPLATE)?
        } else if mixes_formats {
            let rewrite = request(REWRITE_TEMPLATE)?;
            let diff = request(DIFF_TEMPLATE)?;
            format!("{{% if format == \"rewrite\" %}}\n{rewrite}{{% else %}}\n{diff}{{% endif %}}")
        } else {
            request(DIFF_TEMPLATE)?
        };
        Ok(Self {
            system: escape(&system),
            edit,
            island_messages,
        })
    }
}

/// `prompt.template_dir`, from the configuration's folder or else from the current one.
fn template_folder(config: &Config, progress: &dyn Progress) -> Option<PathBuf> {
    let name = config.text("prompt.template_dir")?;
    for folder in [config.path.with_file_name(".").join(name), name.into()] {
        if folder.is_dir() {
            progress.warn(&format!(
                "of `{name}`, only the system message, diff_user.txt and full_rewrite_user.txt \
                 are used"
            ));
            return Some(folder);
        }
    }
    progress.warn(&format!(
        "`prompt.template_dir` names `{name}`, which is no folder; coevo's own wording is used"
    ));
    None
}

/// The project's file for the template `name`, if it has one.
fn template_file(folder: Option<&Path>, name: &str) -> Option<PathBuf> {
    let path = folder?.join(format!("{name}.txt"));
    path.is_file().then_some(path)
}

/// A template that renders as `text`.
fn escape(text: &str) -> String {
    text.replace('{', "{{ \"{\" }}")
}

/// Turns OpenEvolve's templates, which are Python format strings, into coevo's.
struct Converter<'a> {
    defaults: &'a PromptDefaults,
    language: &'a str,
    features: &'a [String],
}

impl Converter<'_> {
    fn convert(&self, format_string: &str) -> Result<String> {
        let mut template = String::new();
        let mut rest = format_string;
        while let Some(brace) = rest.find(['{', '}']) {
            template += &rest[..brace];
            rest = &rest[brace..];
            // In a format string, a doubled brace stands for the brace itself.
            if rest.starts_with("{{") || rest.starts_with("}}") {
                template += &escape(&rest[..1]);
                rest = &rest[2..];
                continue;
            }
            let Some((field, after)) = rest.strip_prefix('{').and_then(|rest| rest.split_once('}'))
            else {
                return Err(Error::input("a brace has no partner")
                    .hint("write a brace that is no placeholder twice"));
            };
            template += &self.placeholder(field)?;
            rest = after;
        }
        Ok(template + rest)
    }

    /// The template for a field of a format string. A format such as `:.2f` or `!r` is ignored.
    fn placeholder(&self, field: &str) -> Result<String> {
        let name = field.split([':', '!']).next().unwrap_or(field);
        let known = &self.defaults.placeholders;
        let Some(template) = known.get(name) else {
            let quoted = text::cut(name, MAX_QUOTED_BYTES);
            return Err(Error::input(format!("unknown placeholder `{{{quoted}}}`"))
                .hint(text::suggest(name, known.keys().map(String::as_str))));
        };
        Ok(self.fill(template))
    }

    /// Puts the project's language and features into one of the importer's own templates.
    fn fill(&self, template: &str) -> String {
        template
            .replace("LANGUAGE", &escape(self.language))
            .replace("FEATURES", &escape(&self.features.join(", ")))
    }
}
