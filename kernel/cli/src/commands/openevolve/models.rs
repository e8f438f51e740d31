//! The models of a configuration, and which key each is sent.
//!
//! A configuration file can name any URL, so `OPENAI_API_KEY` follows only one that the user gave
//! as `--api-base` or in the environment. No key is stored: one from the file travels in a variable.

use std::collections::BTreeMap;
use std::os::unix::process::CommandExt;
use std::process::Command;

use coevo_core::service::model::ModelSettings;
use coevo_core::service::progress::Progress;
use coevo_core::{Error, Result};

use super::Args;
use super::config::Config;
use super::keys::MODELS;

/// The start of the variables that hold the keys which a configuration gave.
const OWN_KEY: &str = "COEVO_CONFIG_KEY_";
const USUAL_KEY: &str = "OPENAI_API_KEY";
const USUAL_URLS: [&str; 2] = ["OPENAI_BASE_URL", "OPENAI_API_BASE"];
const SECONDARY_WEIGHT: f64 = 0.2;

pub struct Ensemble {
    pub members: Vec<ModelSettings>,
    /// Variables that the process needs for them.
    variables: BTreeMap<String, String>,
    /// A provider that is no HTTP endpoint.
    provider: Option<String>,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name)
        .ok()
        .filter(|value| !value.trim().is_empty())
}

impl Ensemble {
    pub fn new(args: &Args, config: &Config) -> Result<Self> {
        let mut ensemble = Self {
            members: Vec::new(),
            variables: BTreeMap::new(),
            provider: None,
        };
        if let Some(url) = &args.api_base {
            ensemble.variables.insert(USUAL_URLS[0].into(), url.clone());
        }
        // As in OpenEvolve, naming a model on the command line sets the file's list aside.
        let listed = if args.primary_model.is_some() || args.secondary_model.is_some() {
            0
        } else {
            config.models
        };
        for index in 0..listed {
            let place = format!("{MODELS}.{index}");
            let name = config.text(&format!("{place}.name")).ok_or_else(|| {
                Error::input(format!("model {} of `{MODELS}` has no name", index + 1))
                    .hint("give it a `name`")
            })?;
            ensemble.add(
                args,
                config,
                &place,
                name,
                config.number(&format!("{place}.weight")).unwrap_or(1.0),
            );
        }
        for (flag, key, weight) in [
            (&args.primary_model, "llm.primary_model", 1.0),
            (
                &args.secondary_model,
                "llm.secondary_model",
                SECONDARY_WEIGHT,
            ),
        ] {
            if let Some(name) = flag.as_deref().or(config.text(key)) {
                ensemble.add(
                    args,
                    config,
                    "llm",
                    name,
                    config.number(&format!("{key}_weight")).unwrap_or(weight),
                );
            }
        }
        if let Some(name) = config
            .text("llm.name")
            .filter(|_| ensemble.members.is_empty())
        {
            ensemble.add(args, config, "llm", name, 1.0);
        }
        Ok(ensemble)
    }

    /// Adds the model whose keys are under `place`, and else under `llm`.
    fn add(&mut self, args: &Args, config: &Config, place: &str, name: &str, weight: f64) {
        if weight == 0.0 {
            return;
        }
        let key = |name: &str| {
            Some(format!("{place}.{name}"))
                .filter(|own| config.get(own).is_some())
                .unwrap_or(format!("llm.{name}"))
        };
        let count = |name: &str| {
            config
                .count(&key(name))
                .map(|count| count.try_into().unwrap_or(u32::MAX))
        };
        let url = args.api_base.as_deref().or(config.text(&key("api_base")));
        let provider = config
            .text(&key("provider"))
            .filter(|name| *name != "openai" && args.api_base.is_none());
        self.provider = self.provider.take().or(provider.map(Into::into));

        let written = config.text(&key("api_key")).map(str::trim);
        let named = written.and_then(|text| text.strip_prefix("${")?.strip_suffix('}'));
        let api_key_env = match named {
            Some(USUAL_KEY) => None,
            Some(named) if args.api_base.is_none() => Some(named.into()),
            _ => named
                .map_or(written.map(Into::into), variable)
                .map(|secret| {
                    let own = format!("{OWN_KEY}{}", self.members.len() + 1);
                    self.variables.insert(own.clone(), secret);
                    own
                }),
        };
        let effort = config
            .get(&key("reasoning_effort"))
            .map(|effort| ("reasoning_effort".into(), effort.clone()));
        self.members.push(ModelSettings {
            name: format!(
                "openai/{name}{}",
                url.map(|url| format!("@{}", url.trim()))
                    .unwrap_or_default()
            ),
            weight: Some(weight),
            temperature: config
                .number(&key("temperature"))
                .or((!config.has("llm.temperature")).then_some(0.7)),
            top_p: config.number(&key("top_p")),
            max_tokens: count("max_tokens").or(Some(4096)),
            timeout: config.number(&key("timeout")),
            retries: count("retries"),
            api_key_env,
            extra: effort.into_iter().collect(),
            ..ModelSettings::default()
        });
    }

    /// Starts this command again, in the same process, if it lacks variables that the models need.
    /// The environment of a process with threads cannot be changed safely.
    pub fn supply_variables(&self) -> Result<()> {
        if self
            .variables
            .iter()
            .all(|(name, value)| std::env::var(name).is_ok_and(|set| set == *value))
        {
            return Ok(());
        }
        let failure = match std::env::current_exe() {
            Ok(program) => {
                let mut words = std::env::args_os();
                Command::new(program)
                    .arg0(words.next().unwrap_or_default())
                    .args(words)
                    .envs(&self.variables)
                    .exec()
            }
            Err(failure) => failure,
        };
        Err(
            Error::input(format!("cannot pass on the base URL and keys: {failure}"))
                .hint("check `--api-base` and `api_key`"),
        )
    }

    /// Refuses models that cannot be reached, and says where the usual key will not go.
    pub fn check(&self, progress: &dyn Progress) -> Result<()> {
        if let Some(provider) = &self.provider {
            return Err(Error::input(format!(
                "coevo cannot use the provider `{provider}`: it reaches models over HTTP"
            ))
            .hint("pass `--api-base URL`, or a model such as `--policy anthropic/NAME`"));
        }
        if self.members.is_empty() {
            return Err(Error::input("no model is named")
                .hint("set `llm.models` in `--config`, or pass `--primary-model`"));
        }
        let same = |a: &str, b: &str| a.trim().trim_end_matches('/') == b.trim_end_matches('/');
        for member in self
            .members
            .iter()
            .filter(|member| member.api_key_env.is_none() && variable(USUAL_KEY).is_some())
        {
            let Some(url) = member.name.find("@http").map(|at| &member.name[at + 1..]) else {
                continue;
            };
            let mut trusted = USUAL_URLS
                .into_iter()
                .filter_map(variable)
                .chain(["https://api.openai.com/v1".into()]);
            if !trusted.any(|trusted| same(&trusted, url)) {
                progress.warn(&format!(
                    "{USUAL_KEY} is not sent to {url}, because only the configuration names that server; if it is \
                     the key for it, add `--api-base {url}`"
                ));
            }
        }
        Ok(())
    }
}

/// Lets a model whose key was in a configuration go without it, where another command continues the run.
pub fn forget_absent_key(model: &mut ModelSettings) {
    model
        .api_key_env
        .take_if(|name| name.starts_with(OWN_KEY) && variable(name).is_none());
}
