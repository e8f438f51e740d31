//! The address and the key of a Tinker-API server. Its SDK makes the requests, in another process.

use coevo_core::gateway::bare_name;
use coevo_core::service::model::{ModelSettings, ModelSource};
use coevo_core::service::trainer::TrainingServer;
use coevo_core::{Error, Result};
use reqwest::Url;

use crate::http::is_loopback;
use crate::key::{self, Key, Vendor};
use crate::retry::PATIENCE;
use crate::target::{Environment, VENDOR_CONCURRENCY, check_ranges, parse_url};

const HOSTED_URL: &str = "https://tinker.thinkingmachines.dev/services/tinker-prod";
const URL_VARIABLE: &str = "TINKER_BASE_URL";
/// A large model's step is slow, and a shared server may queue it.
const TIMEOUT_SECONDS: f64 = 3600.0;

pub const VENDOR: Vendor = Vendor {
    host: "tinker.thinkingmachines.dev",
    key_variables: &["TINKER_API_KEY"],
    url_variables: &[URL_VARIABLE],
};

/// The server of the model that `settings` name, unless that is not a Tinker model.
pub fn server(
    settings: &ModelSettings,
    environment: Environment,
) -> Result<Option<TrainingServer>> {
    let ModelSource::Tinker { model, base_url } = ModelSource::parse(&settings.name)? else {
        return Ok(None);
    };
    let name = bare_name(&settings.name);
    let name_model = |error: Error| error.context(format_args!("the model `{name}`"));
    let mut server = resolve(model, base_url, settings, environment).map_err(name_model)?;
    server.key = server.key.map_err(name_model);
    Ok(Some(server))
}

fn resolve(
    model: String,
    url_in_name: Option<String>,
    settings: &ModelSettings,
    environment: Environment,
) -> Result<TrainingServer> {
    check_ranges(settings)?;
    if let Some(setting) = foreign_setting(settings) {
        let cause = format!("`{setting}` does not apply to a Tinker model");
        return Err(Error::input(cause).hint("remove it"));
    }
    let base = base_url(url_in_name, environment)?;
    let variables = key::variables(settings.api_key_env.as_deref(), &base, environment)?;
    let needs_key = settings.api_key_env.is_some() || VENDOR.owns(&base);
    let key = Key::read(&variables, needs_key, environment);
    Ok(TrainingServer {
        model,
        base_url: base.as_str().trim_end_matches('/').into(),
        is_loopback: is_loopback(&base),
        key: key.map(|key| key.map(Key::for_sdk)),
        concurrency: settings.concurrency.unwrap_or(VENDOR_CONCURRENCY),
        patience: settings.patience.unwrap_or(PATIENCE.as_secs_f64()),
        timeout: settings.timeout.unwrap_or(TIMEOUT_SECONDS),
    })
}

fn base_url(url_in_name: Option<String>, environment: Environment) -> Result<Url> {
    let parse = |text: &str| {
        // The SDK adds `/api/v1` itself, and other servers' URLs end with `/v1`.
        let text = text.trim().trim_end_matches('/');
        parse_url(text.trim_end_matches("/v1").trim_end_matches("/api"))
    };
    match (url_in_name, environment(URL_VARIABLE)) {
        (Some(url), _) => parse(&url),
        (None, Some(url)) => {
            parse(&url).map_err(|error| error.context(format_args!("from `{URL_VARIABLE}`")))
        }
        (None, None) => parse(HOSTED_URL),
    }
}

/// The first of `settings` that only an endpoint or a local model can have.
fn foreign_setting(settings: &ModelSettings) -> Option<&'static str> {
    let given = [
        ("server", settings.server.is_some()),
        ("api", settings.api.is_some()),
        ("stream", settings.stream.is_some()),
        ("prompt_cache", settings.prompt_cache.is_some()),
        ("headers", !settings.headers.is_empty()),
        ("headers_env", !settings.headers_env.is_empty()),
        ("extra", !settings.extra.is_empty()),
        ("precision", settings.precision.is_some()),
    ];
    let (name, _) = given.into_iter().find(|(_, is_given)| *is_given)?;
    Some(name)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::target::Target;

    const KEY: (&str, &str) = ("TINKER_API_KEY", "tml-secret");
    const OWN: &str = "http://127.0.0.1:1";

    fn model(name: &str, api_key_env: Option<&str>) -> ModelSettings {
        ModelSettings {
            name: name.into(),
            api_key_env: api_key_env.map(Into::into),
            ..ModelSettings::default()
        }
    }

    fn resolved(settings: &ModelSettings, variables: &[(&str, &str)]) -> Result<TrainingServer> {
        let environment = |name: &str| {
            let found = variables.iter().find(|(known, _)| *known == name);
            found.map(|(_, value)| value.to_string())
        };
        server(settings, &environment).map(Option::unwrap)
    }

    #[test]
    fn the_key_goes_to_the_hosted_service_or_where_the_environment_says() {
        let hosted = model("tinker/org/m", None);
        let server = resolved(&hosted, &[KEY]).unwrap();
        assert_eq!(server.base_url, HOSTED_URL);
        assert_eq!(server.key, Ok(Some(KEY.1.into())));

        let missing = resolved(&hosted, &[]).unwrap().key.unwrap_err();
        assert!(missing.cause.contains("`TINKER_API_KEY` is not set"));

        let server = resolved(&hosted, &[KEY, (URL_VARIABLE, OWN)]).unwrap();
        assert_eq!(server.base_url, OWN);
        assert_eq!(server.key, Ok(Some(KEY.1.into())));
    }

    #[test]
    fn a_task_file_cannot_send_the_key_elsewhere() {
        let name = format!("tinker/org/m@{OWN}/api/v1/");
        let server = resolved(&model(&name, None), &[KEY]).unwrap();
        assert_eq!(server.base_url, OWN);
        assert_eq!(server.key, Ok(None));

        let refusal = resolved(&model(&name, Some(KEY.0)), &[KEY]).err().unwrap();
        assert!(refusal.cause.contains("goes only to"), "{refusal}");
        let endpoint = model(&format!("openai/m@{OWN}"), Some(KEY.0));
        let refusal = Target::new(&endpoint, &|_| None).err().unwrap();
        assert!(refusal.cause.contains("goes only to"), "{refusal}");
    }
}
