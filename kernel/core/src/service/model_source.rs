//! Reading a model's name, which says where the model runs.

use std::fmt;
use std::path::PathBuf;

use crate::harness::is_relative_path;
use crate::{Error, Result};

/// Where a model's name points.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ModelSource {
    Hub {
        repository: String,
        revision: Option<String>,
    },
    Folder(PathBuf),
    Endpoint {
        protocol: String,
        model: String,
        base_url: Option<String>,
    },
    /// A model that a server of the Tinker API samples and trains.
    Tinker {
        /// `ORG/NAME`
        model: String,
        base_url: Option<String>,
    },
}

/// The prefixes that make a model's name an endpoint's. `kernel/endpoints` speaks each protocol.
pub const PROTOCOLS: [&str; 2] = ["openai", "anthropic"];

/// Divides `NAME[@BASE_URL]`. A model's own name may hold `@`, so only an `@` that is followed by a
/// URL divides it.
pub(crate) fn split_base_url(name: &str) -> (&str, Option<&str>) {
    match name.find("@http://").or_else(|| name.find("@https://")) {
        Some(at) => (&name[..at], Some(&name[at + 1..])),
        None => (name, None),
    }
}

/// Whether `name` has the form `ORG/NAME`.
fn is_repository(name: &str) -> bool {
    name.split('/').count() == 2 && is_relative_path(name)
}

impl ModelSource {
    /// Reads `hf/ORG/NAME[@REVISION]`, `PROTOCOL/NAME[@BASE_URL]`, `tinker/ORG/NAME[@BASE_URL]` or
    /// the path of a folder.
    pub fn parse(name: &str) -> Result<Self> {
        let source = match name.split_once('/') {
            Some((protocol, rest)) if PROTOCOLS.contains(&protocol) => {
                Self::parse_endpoint(protocol, rest)
            }
            Some(("hf", rest)) => Self::parse_hub(rest),
            // Any other path that starts with `tinker/` is a folder's.
            Some(("tinker", rest)) if rest.contains('@') || is_repository(rest) => {
                Self::parse_tinker(rest)
            }
            _ if name.is_empty() => None,
            _ => Some(Self::Folder(name.into())),
        };
        source.ok_or_else(|| Self::malformed(name))
    }

    /// Reads `NAME[@BASE_URL]`.
    fn parse_endpoint(protocol: &str, rest: &str) -> Option<Self> {
        let (model, base_url) = split_base_url(rest);
        // `model@localhost:8000/v1` is a URL whose scheme was forgotten, not a model's name.
        let url_lacks_scheme = model
            .rsplit_once('@')
            .is_some_and(|(_, end)| end.contains(':') || end.ends_with("/v1"));
        if model.is_empty() || url_lacks_scheme {
            return None;
        }
        Some(Self::Endpoint {
            protocol: protocol.into(),
            model: model.into(),
            base_url: base_url.map(Into::into),
        })
    }

    /// Reads `ORG/NAME[@BASE_URL]`.
    fn parse_tinker(rest: &str) -> Option<Self> {
        let (model, base_url) = split_base_url(rest);
        let is_valid = is_repository(model) && !model.contains('@');
        is_valid.then(|| Self::Tinker {
            model: model.into(),
            base_url: base_url.map(Into::into),
        })
    }

    /// Reads `ORG/NAME[@REVISION]`. Both parts become folders of the cache, so neither may climb
    /// out of it.
    fn parse_hub(rest: &str) -> Option<Self> {
        let (repository, revision) = match rest.split_once('@') {
            Some((repository, revision)) => (repository, Some(revision)),
            None => (rest, None),
        };
        let is_valid = is_repository(repository) && revision.is_none_or(is_relative_path);
        is_valid.then(|| Self::Hub {
            repository: repository.into(),
            revision: revision.map(Into::into),
        })
    }

    pub fn malformed(name: impl fmt::Display) -> Error {
        Error::input(format!("`{name}` does not name a model")).hint(
            "write `hf/ORG/NAME[@REVISION]`, `openai/NAME[@BASE_URL]`, `anthropic/NAME[@BASE_URL]`, \
             `tinker/ORG/NAME[@BASE_URL]` or the path of a checkpoint folder; a base URL starts \
             with `http://` or `https://`",
        )
    }

    pub fn is_local(&self) -> bool {
        matches!(self, Self::Hub { .. } | Self::Folder(_))
    }

    /// Whether coevo has the model's tokens and log-probabilities, and can train it.
    pub fn is_trainable(&self) -> bool {
        !matches!(self, Self::Endpoint { .. })
    }

    /// Whether a folder called `name`, if there is one, is the model that `name` stands for.
    pub fn may_be_folder(name: &str) -> bool {
        matches!(
            Self::parse(name),
            Ok(Self::Folder(_) | Self::Tinker { base_url: None, .. })
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_point_where_they_say() {
        let endpoint = |model: &str, url: Option<&str>| {
            Ok(ModelSource::Endpoint {
                protocol: "openai".into(),
                model: model.into(),
                base_url: url.map(Into::into),
            })
        };
        assert_eq!(
            ModelSource::parse("openai/org/m@http://127.0.0.1:1/v1"),
            endpoint("org/m", Some("http://127.0.0.1:1/v1"))
        );
        assert_eq!(
            ModelSource::parse("openai/m@2026"),
            endpoint("m@2026", None)
        );
        assert_eq!(
            ModelSource::parse("hf/a/b@c"),
            Ok(ModelSource::Hub {
                repository: "a/b".into(),
                revision: Some("c".into())
            })
        );
        assert_eq!(
            ModelSource::parse("./model"),
            Ok(ModelSource::Folder("./model".into()))
        );
        for name in [
            "",
            "hf/a",
            "hf/../b",
            "openai/",
            "openai/m@localhost:8000/v1",
        ] {
            assert!(ModelSource::parse(name).is_err(), "{name}");
        }
    }

    #[test]
    fn a_tinker_model_has_an_organisation_and_a_name() {
        assert_eq!(
            ModelSource::parse("tinker/org/m:peft:131072@http://127.0.0.1:1"),
            Ok(ModelSource::Tinker {
                model: "org/m:peft:131072".into(),
                base_url: Some("http://127.0.0.1:1".into()),
            })
        );
        for folder in ["tinker/m", "tinker/a/b/c"] {
            let source = ModelSource::parse(folder);
            assert_eq!(source, Ok(ModelSource::Folder(folder.into())));
        }
        for name in ["tinker/m@http://127.0.0.1:1", "tinker/org/m@localhost:8000"] {
            assert!(ModelSource::parse(name).is_err(), "{name}");
        }
    }
}
