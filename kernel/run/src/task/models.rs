//! `[models]`: the models of each role, and what a role that is left unset falls back to.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use coevo_core::service::model::{ModelSettings, ModelSource, Prices};
use coevo_core::{Error, Grants, Result, text};
use serde::Deserialize;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{Deserializer, MapAccess, SeqAccess, Visitor};

pub(crate) const DEFAULT_EXECUTOR: &str = "hf/HuggingFaceTB/SmolLM2-135M-Instruct";

#[derive(Clone, Default, Deserialize)]
#[serde(transparent)]
pub struct Models {
    by_role: BTreeMap<String, Choice>,
    /// The recipe's model for an executor that has no name. Without a recipe it is today's.
    #[serde(skip)]
    default_executor: Option<String>,
}

/// A name, one model's table, or an ensemble.
#[derive(Clone)]
struct Choice(Vec<ModelSettings>);

impl Models {
    /// The roles that every task has. A task may define more, for its harness to call.
    const BUILT_IN: [&str; 5] = ["executor", "policy", "implementer", "merger", "judge"];

    /// The built-in roles, and then the task's own.
    pub fn roles(&self) -> impl Iterator<Item = &str> {
        Self::BUILT_IN.into_iter().chain(self.own_roles())
    }

    fn own_roles(&self) -> impl Iterator<Item = &str> {
        let named = self.by_role.keys().map(String::as_str);
        named.filter(|role| !Self::BUILT_IN.contains(role))
    }

    pub(super) fn set_default_executor(&mut self, name: &str) {
        self.default_executor = Some(name.into());
    }

    /// Makes `name`, where there is one, the executor's model.
    pub fn name_executor(&mut self, name: Option<&str>) -> Result<()> {
        let Some(name) = name else { return Ok(()) };
        ModelSource::parse(name)?;
        let settings = self
            .by_role
            .remove("executor")
            .and_then(|choice| choice.0.into_iter().next())
            .unwrap_or_default();
        let executor = ModelSettings {
            name: name.into(),
            ..settings
        };
        self.by_role
            .insert("executor".into(), Choice(vec![executor]));
        Ok(())
    }

    /// The models that `changes` name where there is no task.
    pub fn from_changes(changes: &[super::Change]) -> Result<Self> {
        let mut table = toml::Table::new();
        for change in changes {
            change.apply(&mut table)?;
        }
        let models: Self = match table.remove("models") {
            Some(models) => models.try_into().map_err(|e| super::explain(e.message()))?,
            None => Self::default(),
        };
        models.validate(&Grants::default())?;
        Ok(models)
    }

    /// The models of `role`, with their paths starting from `folder`.
    pub fn of(&self, role: &str, folder: &Path) -> Vec<ModelSettings> {
        let mut members = self.members(role);
        for member in &mut members {
            for name in [&mut member.name].into_iter().chain(&mut member.tokenizer) {
                let path = folder.join(&name);
                if ModelSource::may_be_folder(name) && path.exists() {
                    *name = path.to_string_lossy().into();
                }
            }
            member.adapter = member.adapter.as_ref().map(|path| folder.join(path));
        }
        members
    }

    fn members(&self, role: &str) -> Vec<ModelSettings> {
        match role {
            "executor" => self.executors(),
            "implementer" | "merger" => self.with_fallback(role, "policy"),
            _ => self.with_fallback(role, "executor"),
        }
    }

    fn executors(&self) -> Vec<ModelSettings> {
        let mut members = members_of(self.by_role.get("executor"));
        if let [only] = members.as_mut_slice()
            && only.name.is_empty()
        {
            only.name = self
                .default_executor
                .as_deref()
                .unwrap_or(DEFAULT_EXECUTOR)
                .into();
        }
        members
    }

    /// The models of `role`. If it names none, they are those of the role `fallback`, with any
    /// settings that `role` has. `--set models.policy.temperature=1` makes such a role.
    fn with_fallback(&self, role: &str, fallback: &str) -> Vec<ModelSettings> {
        let members = members_of(self.by_role.get(role));
        match members.as_slice() {
            [own] if own.name.is_empty() => {
                let inherit = |base| inherited(own.clone(), base, fallback == "policy");
                self.members(fallback).into_iter().map(inherit).collect()
            }
            _ => members,
        }
    }

    /// Refuses a grant of no role, and a role of the task's own that nothing could call.
    fn check_grants(&self, grants: &Grants) -> Result<()> {
        let is_granted = |role: &str| grants.models.iter().any(|granted| granted == role);
        if let Some(role) = self.own_roles().find(|role| !is_granted(role)) {
            let known = text::suggest(role, Self::BUILT_IN);
            return Err(Error::input(format!("unknown key `{role}` under `[models]`")).hint(format!(
                "{known}\n      to make it a role of the harness's own, list it in `grants.models`"
            )));
        }
        let is_known = |role: &str| self.roles().any(|known| known == role);
        if let Some(role) = grants.models.iter().find(|role| !is_known(role)) {
            let known = text::suggest(role, self.roles());
            return Err(
                Error::input(format!("`grants.models` names the unknown role `{role}`")).hint(
                    format!("{known}\n      a new role needs a model under `[models]`"),
                ),
            );
        }
        Ok(())
    }

    pub fn validate(&self, grants: &Grants) -> Result<()> {
        self.check_grants(grants)?;
        for role in self.roles() {
            let refuse = |fault: &str| {
                Error::input(format!("`models.{role}` {fault}")).hint("correct it under `[models]`")
            };
            let members = self.members(role);
            if members.is_empty() {
                return Err(refuse("lists no model"));
            }
            for member in members {
                ModelSource::parse(&member.name)
                    .map_err(|e| e.context(format!("`models.{role}`")))?;
                if let Some(fault) = fault(&member) {
                    return Err(refuse(fault));
                }
            }
        }
        Ok(())
    }
}

pub fn is_local(model: &ModelSettings) -> bool {
    ModelSource::parse(&model.name).is_ok_and(|source| source.is_local())
}

pub fn is_tinker(model: &ModelSettings) -> bool {
    matches!(
        ModelSource::parse(&model.name),
        Ok(ModelSource::Tinker { .. })
    )
}

pub fn is_trainable(model: &ModelSettings) -> bool {
    ModelSource::parse(&model.name).is_ok_and(|source| source.is_trainable())
}

/// A role that is left out counts as one model with no name and no settings.
fn members_of(choice: Option<&Choice>) -> Vec<ModelSettings> {
    match choice {
        Some(Choice(members)) => members.clone(),
        None => vec![ModelSettings::default()],
    }
}

/// The first setting of `model` that is out of its range.
fn fault(model: &ModelSettings) -> Option<&'static str> {
    if !model
        .weight
        .is_none_or(|weight| weight.is_finite() && weight > 0.0)
    {
        Some("has a `weight` that is not above 0")
    } else if !model
        .temperature
        .is_none_or(|temperature| (0.0..=2.0).contains(&temperature))
    {
        Some("has a `temperature` outside 0 to 2")
    } else if !model.top_p.is_none_or(|top_p| top_p > 0.0 && top_p <= 1.0) {
        Some("has a `top_p` outside 0 to 1")
    } else if model.max_tokens == Some(0) {
        Some("has a `max_tokens` of 0")
    } else if model.concurrency == Some(0) {
        Some("has a `concurrency` of 0")
    } else if !model.prices.is_none_or(are_prices) {
        Some("has a price that is not 0 or more")
    } else if model.tokenizer.is_some() && !is_tinker(model) {
        Some("has a `tokenizer`, but no name of the form `tinker/ORG/NAME[@BASE_URL]`")
    } else {
        None
    }
}

fn are_prices(prices: Prices) -> bool {
    let cached = prices.of_cached();
    let train = prices.train.unwrap_or(0.0);
    let all = [
        prices.input,
        prices.output,
        cached,
        prices.of_cache_write(),
        train,
    ];
    all.iter().all(|price| price.is_finite() && *price >= 0.0)
}

fn named(name: &str) -> ModelSettings {
    ModelSettings {
        name: name.into(),
        ..ModelSettings::default()
    }
}

/// `own` on the model of `base`. How an executor samples and is held suits no other role, so only
/// the policy passes those settings on. An adapter never passes.
fn inherited(own: ModelSettings, base: ModelSettings, with_sampling: bool) -> ModelSettings {
    let sampling = if with_sampling {
        base.clone()
    } else {
        ModelSettings::default()
    };
    ModelSettings {
        name: base.name,
        weight: base.weight,
        temperature: own.temperature.or(sampling.temperature),
        top_p: own.top_p.or(sampling.top_p),
        max_tokens: own.max_tokens.or(sampling.max_tokens),
        reasoning_tokens: own.reasoning_tokens.or(base.reasoning_tokens),
        thinking: own.thinking.or(sampling.thinking),
        precision: own.precision.or(sampling.precision),
        tokenizer: own.tokenizer.or(base.tokenizer),
        prices: own.prices.or(base.prices),
        api_key_env: own.api_key_env.or(base.api_key_env),
        server: own.server.or(base.server),
        api: own.api.or(base.api),
        stream: own.stream.or(base.stream),
        prompt_cache: own.prompt_cache.or(base.prompt_cache),
        headers: base.headers.into_iter().chain(own.headers).collect(),
        headers_env: base
            .headers_env
            .into_iter()
            .chain(own.headers_env)
            .collect(),
        concurrency: own.concurrency.or(base.concurrency),
        timeout: own.timeout.or(base.timeout),
        retries: own.retries.or(base.retries),
        patience: own.patience.or(base.patience),
        extra: if own.extra.is_empty() {
            base.extra
        } else {
            own.extra
        },
        adapter: own.adapter,
    }
}

impl<'de> Deserialize<'de> for Choice {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Forms;
        impl<'de> Visitor<'de> for Forms {
            type Value = Choice;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a model's name, a table with `name`, or an array of those")
            }

            fn visit_str<E: serde::de::Error>(self, name: &str) -> Result<Choice, E> {
                // An unset shell variable must not choose the default model.
                if name.is_empty() {
                    return Err(E::custom("a model's name is empty"));
                }
                Ok(Choice(vec![named(name)]))
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Choice, A::Error> {
                ModelSettings::deserialize(MapAccessDeserializer::new(map))
                    .map(|settings| Choice(vec![settings]))
            }

            fn visit_seq<A: SeqAccess<'de>>(self, seq: A) -> Result<Choice, A::Error> {
                let choices = Vec::<Choice>::deserialize(SeqAccessDeserializer::new(seq))?;
                Ok(Choice(
                    choices.into_iter().flat_map(|choice| choice.0).collect(),
                ))
            }
        }
        deserializer.deserialize_any(Forms)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unset_role_takes_the_model_but_not_the_sampling_of_the_executor() {
        let models: Models = toml::toml! {
            executor = { name = "openai/m", max_tokens = 4, api_key_env = "K" }
            policy = { temperature = 0.5 }
        }
        .try_into()
        .unwrap();
        for role in ["policy", "merger"] {
            let member = models.of(role, Path::new("/")).remove(0);
            assert_eq!(
                (&*member.name, member.api_key_env.as_deref()),
                ("openai/m", Some("K"))
            );
            assert_eq!((member.max_tokens, member.temperature), (None, Some(0.5)));
        }
    }
}
