//! `[models]`: the models of each role, and what a role that is left unset falls back to.

use std::fmt;
use std::path::Path;

use coevo_core::service::model::{ModelSettings, ModelSource};
use coevo_core::{Error, Result};
use serde::Deserialize;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{Deserializer, MapAccess, SeqAccess, Visitor};

const DEFAULT_EXECUTOR: &str = "hf/HuggingFaceTB/SmolLM2-135M-Instruct";

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Models {
    executor: Option<Choice>,
    policy: Option<Choice>,
    implementer: Option<Choice>,
    merger: Option<Choice>,
    judge: Option<Choice>,
}

/// A name, one model's table, or an ensemble.
#[derive(Clone)]
struct Choice(Vec<ModelSettings>);

impl Models {
    pub const ROLES: [&str; 5] = ["executor", "policy", "implementer", "merger", "judge"];

    /// Makes `name`, where there is one, the executor's model.
    pub fn name_executor(&mut self, name: Option<&str>) -> Result<()> {
        let Some(name) = name else { return Ok(()) };
        ModelSource::parse(name)?;
        let settings = self
            .executor
            .take()
            .and_then(|choice| choice.0.into_iter().next())
            .unwrap_or_default();
        self.executor = Some(Choice(vec![ModelSettings {
            name: name.into(),
            ..settings
        }]));
        Ok(())
    }

    /// The models that `changes` name where there is no task.
    pub fn changed(changes: &[super::Change]) -> Result<Self> {
        let mut table = toml::Table::new();
        changes
            .iter()
            .try_for_each(|change| change.apply(&mut table))?;
        let models = table
            .remove("models")
            .map(toml::Value::try_into::<Self>)
            .transpose();
        let models = models
            .map_err(|e| super::file::explain(e.message()))?
            .unwrap_or_default();
        models.validate().map(|()| models)
    }

    /// The models of `role`, with their paths starting from `folder`.
    pub fn of(&self, role: &str, folder: &Path) -> Vec<ModelSettings> {
        let mut members = self.written(role);
        for member in &mut members {
            if let Ok(ModelSource::Folder(path)) = ModelSource::parse(&member.name)
                && folder.join(&path).exists()
            {
                member.name = folder.join(path).to_string_lossy().into();
            }
            member.adapter = member.adapter.as_ref().map(|path| folder.join(path));
        }
        members
    }

    fn written(&self, role: &str) -> Vec<ModelSettings> {
        let (choice, fallback) = match role {
            "executor" => {
                let mut members = self
                    .executor
                    .clone()
                    .map_or_else(|| vec![named("")], |choice| choice.0);
                if let [only] = members.as_mut_slice()
                    && only.name.is_empty()
                {
                    only.name = DEFAULT_EXECUTOR.into();
                }
                return members;
            }
            "policy" => (&self.policy, "executor"),
            "implementer" => (&self.implementer, "policy"),
            "merger" => (&self.merger, "policy"),
            _ => (&self.judge, "executor"),
        };
        // A table without a name, as `--set models.policy.temperature=1` makes, changes the fallback.
        let inherit = |own: &ModelSettings| -> Vec<ModelSettings> {
            self.written(fallback)
                .into_iter()
                .map(|base| inherited(own.clone(), base, fallback == "policy"))
                .collect()
        };
        match choice.as_ref().map(|choice| choice.0.as_slice()) {
            None => inherit(&ModelSettings::default()),
            Some([own]) if own.name.is_empty() => inherit(own),
            Some(members) => members.to_vec(),
        }
    }

    pub fn validate(&self) -> Result<()> {
        for role in Self::ROLES {
            let members = self.written(role);
            let bad = |what: &str| {
                Error::input(format!("`models.{role}` {what}")).hint("correct it under `[models]`")
            };
            if members.is_empty() {
                return Err(bad("lists no model"));
            }
            for member in members {
                ModelSource::parse(&member.name)
                    .map_err(|e| e.context(format!("`models.{role}`")))?;
                let prices = member
                    .prices
                    .map(|prices| [prices.input, prices.output])
                    .unwrap_or_default();
                let rules = [
                    (
                        member.weight.is_none_or(|w| w.is_finite() && w > 0.0),
                        "has a `weight` that is not above 0",
                    ),
                    (
                        member.temperature.is_none_or(|t| (0.0..=2.0).contains(&t)),
                        "has a `temperature` outside 0 to 2",
                    ),
                    (
                        member.top_p.is_none_or(|p| p > 0.0 && p <= 1.0),
                        "has a `top_p` outside 0 to 1",
                    ),
                    (member.max_tokens != Some(0), "has a `max_tokens` of 0"),
                    (member.concurrency != Some(0), "has a `concurrency` of 0"),
                    (
                        prices
                            .iter()
                            .all(|price| price.is_finite() && *price >= 0.0),
                        "has a price that is not 0 or more",
                    ),
                ];
                if let Some((_, fault)) = rules.iter().find(|(holds, _)| !holds) {
                    return Err(bad(fault));
                }
            }
        }
        Ok(())
    }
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
        thinking: own.thinking.or(sampling.thinking),
        precision: own.precision.or(sampling.precision),
        prices: own.prices.or(base.prices),
        api_key_env: own.api_key_env.or(base.api_key_env),
        server: own.server.or(base.server),
        concurrency: own.concurrency.or(base.concurrency),
        timeout: own.timeout.or(base.timeout),
        retries: own.retries.or(base.retries),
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
        let models: Models = toml::from_str(
            "executor = { name = 'openai/m', max_tokens = 4, api_key_env = 'K' }\npolicy = { temperature = 0.5 }",
        )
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
