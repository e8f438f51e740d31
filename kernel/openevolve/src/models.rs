//! The models of a configuration, and which key each is sent.
//!
//! A configuration file can name any URL, so `OPENAI_API_KEY` follows only a URL that the user gave
//! as `--api-base` or in the environment. `coevo-endpoints` enforces that, and this module never
//! names that variable as a model's own key. What a model's `api_key` in the file becomes:
//!
//! | `api_key` | The model is sent |
//! |---|---|
//! | None, or `${OPENAI_API_KEY}` | That key, but only at OpenAI or at a URL that the user gave |
//! | `${NAME}` | The value of `NAME` |
//! | The key itself | That key |
//!
//! No key is stored. One from the file travels in a variable, and the run stores only its name.

use std::collections::BTreeMap;

use coevo_core::service::model::ModelSettings;
use coevo_core::service::progress::Progress;
use coevo_core::{Error, Result};
use coevo_run::services::CONFIG_KEY_PREFIX;

use crate::Options;
use crate::config::Config;
use crate::defaults::ConfigDefaults;
use crate::keys::MODELS;

const OPENAI_KEY_VARIABLE: &str = "OPENAI_API_KEY";
const BASE_URL_VARIABLE: &str = "OPENAI_BASE_URL";
/// OpenEvolve's own name for the same.
const API_BASE_VARIABLE: &str = "OPENAI_API_BASE";
const OPENAI_URL: &str = "https://api.openai.com/v1";

/// The models of a project.
#[derive(Default)]
pub struct Ensemble {
    /// Those that propose edits.
    pub members: Vec<ModelSettings>,
    /// The one that the evaluator may ask.
    pub of_evaluator: Option<ModelSettings>,
    variables: BTreeMap<String, String>,
    /// The first provider in the configuration that is no HTTP endpoint.
    unusable_provider: Option<String>,
}

/// A model that the options or the configuration name.
struct NamedModel<'a> {
    name: &'a str,
    weight: f64,
    /// The section of the configuration that holds its own keys.
    section: String,
}

impl NamedModel<'_> {
    /// The path of the model's key `name`: in its own section if it is there, and else in `llm`.
    fn key(&self, config: &Config, name: &str) -> String {
        let own = format!("{}.{name}", self.section);
        if config.get(&own).is_some() {
            own
        } else {
            format!("llm.{name}")
        }
    }
}

impl Ensemble {
    pub fn new(options: &Options, config: &Config, defaults: &ConfigDefaults) -> Result<Self> {
        let mut ensemble = Self::default();
        if let Some(url) = &options.api_base {
            // This is what lets `OPENAI_API_KEY` go to that URL.
            ensemble
                .variables
                .insert(BASE_URL_VARIABLE.into(), url.clone());
        }
        for model in named_models(options, config, defaults)? {
            let member = ensemble.settings(&model, options, config, defaults);
            ensemble.members.push(member);
        }
        if let Some(name) = &options.evaluator_model {
            let mut listed = (0..config.model_count).map(|index| format!("{MODELS}.{index}"));
            let section =
                listed.find(|section| config.text(&format!("{section}.name")) == Some(name));
            let model = NamedModel {
                name,
                weight: 1.0,
                section: section.unwrap_or("llm".into()),
            };
            let as_policy = ensemble.settings(&model, options, config, defaults);
            // How it samples is for the evaluator's own requests to say.
            ensemble.of_evaluator = Some(ModelSettings {
                weight: None,
                temperature: None,
                top_p: None,
                ..as_policy
            });
        }
        Ok(ensemble)
    }

    /// The environment variables that the process needs for these models.
    pub fn variables(&self) -> &BTreeMap<String, String> {
        &self.variables
    }

    fn settings(
        &mut self,
        model: &NamedModel<'_>,
        options: &Options,
        config: &Config,
        defaults: &ConfigDefaults,
    ) -> ModelSettings {
        let key = |name| model.key(config, name);
        let count = |name| Some(config.count(&key(name))?.try_into().unwrap_or(u32::MAX));

        if options.api_base.is_none()
            && let Some(provider) = config.text(&key("provider"))
            && provider != "openai"
        {
            self.unusable_provider.get_or_insert(provider.into());
        }
        let name = match options
            .api_base
            .as_deref()
            .or(config.text(&key("api_base")))
        {
            Some(url) => format!("openai/{}@{}", model.name, url.trim()),
            None => format!("openai/{}", model.name),
        };
        let temperature = match config.number(&key("temperature")) {
            Some(temperature) => Some(temperature),
            // `temperature: null` asks that none be sent.
            None if config.has("llm.temperature") => None,
            None => Some(defaults.temperature),
        };
        let mut settings = ModelSettings {
            name,
            weight: Some(model.weight),
            temperature,
            top_p: config.number(&key("top_p")),
            max_tokens: Some(count("max_tokens").unwrap_or(defaults.max_tokens)),
            timeout: config.number(&key("timeout")),
            retries: count("retries"),
            ..ModelSettings::default()
        };
        if let Some(effort) = config.get(&key("reasoning_effort")) {
            settings
                .extra
                .insert("reasoning_effort".into(), effort.clone());
        }
        if let Some(api_key) = config.text(&key("api_key")) {
            settings.api_key_env = self.key_variable(api_key.trim(), options);
        }
        settings
    }

    /// The variable that holds the key of the next member, whose `api_key` the file gives. With
    /// `None`, the member falls under the rule for `OPENAI_API_KEY`.
    fn key_variable(&mut self, api_key: &str, options: &Options) -> Option<String> {
        let named_variable = api_key
            .strip_prefix("${")
            .and_then(|rest| rest.strip_suffix('}'));
        let secret = match named_variable {
            Some(OPENAI_KEY_VARIABLE) => return None,
            Some(name) if options.api_base.is_none() => return Some(name.into()),
            // `--api-base` replaces the server that the variable was meant for, so it may be unset.
            Some(name) => variable(name)?,
            None => api_key.into(),
        };
        let own_variable = format!("{CONFIG_KEY_PREFIX}{}", self.members.len() + 1);
        self.variables.insert(own_variable.clone(), secret);
        Some(own_variable)
    }

    /// Refuses models that cannot be reached, and says where `OPENAI_API_KEY` will not go.
    pub fn check(&self, progress: &dyn Progress) -> Result<()> {
        if let Some(provider) = &self.unusable_provider {
            return Err(Error::input(format!(
                "coevo cannot use the provider `{provider}`: it reaches models over HTTP"
            ))
            .hint("pass `--api-base URL`, or a model such as `--policy anthropic/NAME`"));
        }
        if self.members.is_empty() {
            return Err(Error::input("no model is named")
                .hint("set `llm.models` in `--config`, or pass `--primary-model`"));
        }
        if variable(OPENAI_KEY_VARIABLE).is_none() {
            return Ok(());
        }
        for member in self.members.iter().chain(&self.of_evaluator) {
            if member.api_key_env.is_none()
                && let Some(url) = base_url(&member.name)
                && !gets_openai_key(url)
            {
                progress.warn(&format!(
                    "{OPENAI_KEY_VARIABLE} is not sent to {url}, because only the configuration \
                     names that server; if it is the key for it, add `--api-base {url}`"
                ));
            }
        }
        Ok(())
    }
}

/// The models to ask, in OpenEvolve's order. One with a weight of 0 is left out.
fn named_models<'a>(
    options: &'a Options,
    config: &'a Config,
    defaults: &ConfigDefaults,
) -> Result<Vec<NamedModel<'a>>> {
    let mut models = Vec::new();
    // As in OpenEvolve, naming a model on the command line sets the file's list aside.
    if options.primary_model.is_none() && options.secondary_model.is_none() {
        for index in 0..config.model_count {
            let section = format!("{MODELS}.{index}");
            let name = config.text(&format!("{section}.name")).ok_or_else(|| {
                Error::input(format!("model {} of `{MODELS}` has no name", index + 1))
                    .hint("give it a `name`")
            })?;
            let weight = config.number(&format!("{section}.weight")).unwrap_or(1.0);
            models.push(NamedModel {
                name,
                weight,
                section,
            });
        }
    }
    let in_llm = |name, weight| NamedModel {
        name,
        weight,
        section: "llm".into(),
    };
    if let Some(name) = options
        .primary_model
        .as_deref()
        .or(config.text("llm.primary_model"))
    {
        let weight = config.number("llm.primary_model_weight");
        models.push(in_llm(name, weight.unwrap_or(1.0)));
    }
    if let Some(name) = options
        .secondary_model
        .as_deref()
        .or(config.text("llm.secondary_model"))
    {
        let weight = config.number("llm.secondary_model_weight");
        models.push(in_llm(
            name,
            weight.unwrap_or(defaults.secondary_model_weight),
        ));
    }
    models.retain(|model| model.weight != 0.0);
    if models.is_empty()
        && let Some(name) = config.text("llm.name")
    {
        models.push(in_llm(name, 1.0));
    }
    Ok(models)
}

/// The URL in a model's name, which has the form `openai/NAME@URL`.
fn base_url(model: &str) -> Option<&str> {
    let at_sign = model.find("@http")?;
    Some(&model[at_sign + 1..])
}

/// Whether `url` is OpenAI's own, or one that the user put in the environment.
fn gets_openai_key(url: &str) -> bool {
    let mut trusted = vec![OPENAI_URL.to_owned()];
    trusted.extend(variable(BASE_URL_VARIABLE));
    trusted.extend(variable(API_BASE_VARIABLE));
    trusted
        .iter()
        .any(|trusted| trusted.trim().trim_end_matches('/') == url.trim_end_matches('/'))
}

/// The value of an environment variable, unless it is blank.
fn variable(name: &str) -> Option<String> {
    std::env::var(name)
        .ok()
        .filter(|value| !value.trim().is_empty())
}
