//! A task's services: HTTP servers of the user's own, which the task's scripts call by name.
//!
//! A reply is the script's to read, whatever its status, unless it shows that the service is down
//! or that its key is wrong. That is an outage, and never becomes a score.

mod address;
mod settings;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use coevo_core::abi::{HostError, ServiceReply, ServiceRequest};
use coevo_core::service::web::{ServiceAnswer, WebService};
use coevo_core::{Error, Result, lock};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use reqwest::{Client, Method, Request, Url};
use serde_json::Value;
use tokio::sync::Semaphore;

pub use settings::ServiceSettings;

use crate::failure::{Failure, Fault};
use crate::key::{self, Key};
use crate::{headers, http, target, variable};

const MAX_REPLY_MIB: usize = 4;
const METHODS: [Method; 6] = [
    Method::GET,
    Method::HEAD,
    Method::POST,
    Method::PUT,
    Method::PATCH,
    Method::DELETE,
];
/// The wait before a second attempt. Each later one is twice as long, up to the longest.
const FIRST_WAIT: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(10);

pub struct HttpService {
    name: String,
    base: Url,
    client: Client,
    /// The headers of the settings, with the keys.
    headers: HeaderMap,
    keys: Vec<Key>,
    permits: Semaphore,
    timeout: Duration,
    patience: Duration,
    /// The latest request that only read, and succeeded. It shows whether the service still works.
    known_good: Mutex<Option<ServiceRequest>>,
}

/// One sending of a request that got no usable reply.
struct Trouble {
    cause: String,
    may_repeat: bool,
    /// What the script gets if the service proves to work. Without it, the service is at fault.
    answer: Option<ServiceAnswer>,
}

impl HttpService {
    /// Checks `settings`, apart from their keys.
    pub fn check(name: &str, settings: &ServiceSettings) -> Result<()> {
        let checked = checked_url(settings).map(drop);
        checked.map_err(|error| error.context(format_args!("`services.{name}`")))
    }

    /// Checks `settings` and reads their keys. It sends nothing.
    pub fn new(name: &str, settings: &ServiceSettings) -> Result<Self> {
        let service = Self::resolve(name, settings);
        service.map_err(|error| error.context(format_args!("`services.{name}`")))
    }

    fn resolve(name: &str, settings: &ServiceSettings) -> Result<Self> {
        let base = checked_url(settings)?;
        let mut headers = headers::plain(&settings.headers)?;
        let mut keys = Vec::new();
        let mut add_key = |header, prefix: &str, source: &str| -> Result<()> {
            if let Some(key) = Key::read(&[source], true, &variable)? {
                let value = key.header(prefix);
                headers.insert(header, value.map_err(|e| Error::input(e.to_string()))?);
                keys.push(key);
            }
            Ok(())
        };
        if let Some(source) = &settings.api_key_env {
            add_key(AUTHORIZATION, "Bearer ", source)?;
        }
        for (header, source) in &settings.headers_env {
            add_key(headers::name(header)?, "", source)?;
        }
        // A kept connection may be closed as it is used, which would look like a failed request.
        let builder = http::client_builder(&base).pool_max_idle_per_host(0);
        let client = builder.build().map_err(|error| {
            Error::outage(http::root_cause(&error)).hint("install the system's CA certificates")
        })?;
        Ok(Self {
            name: name.into(),
            base,
            client,
            headers,
            keys,
            permits: Semaphore::new(settings.concurrency),
            timeout: Duration::from_secs_f64(settings.timeout),
            patience: Duration::from_secs_f64(settings.patience),
            known_good: Mutex::default(),
        })
    }

    /// Asks for the head of the service's own URL, and says how it answered.
    pub async fn probe(&self) -> Result<String> {
        let request = Request::new(Method::HEAD, self.base.clone());
        match self.exchange(request).await {
            Ok(reply) if is_unavailable(reply.status) => {
                Err(self.outage(&format!("HTTP {}", reply.status)))
            }
            Ok(_) => Ok(format!("{} answers", self.base)),
            Err(failure) => Err(self.outage(&failure.message)),
        }
    }

    /// The HTTP form of a script's `request`, or why it is malformed.
    fn build(&self, request: &ServiceRequest) -> Result<Request, String> {
        let mut methods = METHODS.into_iter();
        let Some(method) = methods.find(|method| method.as_str() == request.method) else {
            return Err("a request's method is GET, HEAD, POST, PUT, PATCH or DELETE".into());
        };
        let mut built = Request::new(method, address::of(request, &self.base)?);
        for (name, value) in &request.headers {
            let header = if name.eq_ignore_ascii_case("content-type") {
                reqwest::header::CONTENT_TYPE
            } else {
                headers::name(name).map_err(|error| error.cause)?
            };
            if self.headers.contains_key(&header) {
                return Err(format!("the header `{header}` is set under `[services]`"));
            }
            let value = HeaderValue::try_from(value)
                .map_err(|_| format!("the header `{header}` holds a control character"))?;
            built.headers_mut().insert(header, value);
        }
        *built.body_mut() = request.body.clone().map(Into::into);
        Ok(built)
    }

    /// Sends `request` once, with the headers of the settings.
    async fn exchange(&self, mut request: Request) -> Result<ServiceReply, Failure> {
        request.headers_mut().extend(self.headers.clone());
        *request.timeout_mut() = Some(self.timeout);
        let response = self.client.execute(request).await;
        let response = response.map_err(|error| http::transport_failure(&error, self.timeout))?;
        let status = response.status().as_u16();
        tracing::debug!(service = self.name, status, "service answered");
        let mut headers = BTreeMap::new();
        for (name, value) in response.headers() {
            // A cookie may be as good as a key, and replies are stored.
            if name != "set-cookie" {
                let value = String::from_utf8_lossy(value.as_bytes());
                headers.insert(name.to_string(), self.masked(value.into()));
            }
        }
        let text = http::read_whole(response, self.timeout, MAX_REPLY_MIB).await?;
        Ok(ServiceReply {
            status,
            headers,
            text: self.masked(text),
        })
    }

    fn masked(&self, mut text: String) -> String {
        for key in &self.keys {
            key.scrub(&mut text);
            // JSON may spell a key with escapes, such as `\/`.
            if let Ok(original) = serde_json::from_str::<Value>(&text) {
                let mut scrubbed = original.clone();
                key.scrub_json(&mut scrubbed);
                if scrubbed != original {
                    text = scrubbed.to_string();
                }
            }
        }
        text
    }

    async fn attempt(&self, request: Request) -> Result<ServiceAnswer, Trouble> {
        // Any other request may have had its effect, even if no reply came.
        let only_reads = request.method().is_safe();
        let failure = match self.exchange(request).await {
            Ok(reply) => {
                let status = reply.status;
                let (may_repeat, may_be_the_requests_fault) = match status {
                    401 => (false, true),
                    429 | 503 => (true, false),
                    502 | 504 => (only_reads, true),
                    _ => return Ok(Ok(reply)),
                };
                return Err(Trouble {
                    cause: format!("HTTP {status}"),
                    may_repeat,
                    answer: may_be_the_requests_fault.then_some(Ok(reply)),
                });
            }
            Err(failure) => failure,
        };
        let cause = format!("the service `{}` failed: {}", self.name, failure.message);
        let failed = Err(HostError::Failed(self.masked(cause)));
        let was_sent = failure.fault != Fault::Unreachable;
        let is_requests_fault = match failure.fault {
            Fault::Oversized => true,
            Fault::Unreachable | Fault::Timeout => false,
            // A service that drops this request, and answers another, has crashed on this one.
            _ => self.works().await,
        };
        if is_requests_fault {
            return Ok(failed);
        }
        Err(Trouble {
            cause: failure.message,
            may_repeat: only_reads || !was_sent,
            answer: (failure.fault == Fault::Timeout).then_some(failed),
        })
    }

    /// Whether the service answers a request that it has answered before, or else a probe.
    async fn works(&self) -> bool {
        let known_good = lock(&self.known_good).clone();
        match known_good.and_then(|request| self.build(&request).ok()) {
            Some(request) => {
                let reply = self.exchange(request).await;
                reply.is_ok_and(|it| ![401, 429].contains(&it.status) && it.status < 500)
            }
            None => self.probe().await.is_ok(),
        }
    }

    fn outage(&self, cause: &str) -> Error {
        let Self { name, base, .. } = self;
        let cause = format!("the service `{name}` at {base} is not working: {cause}");
        Error::outage(self.masked(cause)).hint(format!(
            "start it, or check its URL, key and `timeout` under `services.{name}`"
        ))
    }
}

#[async_trait]
impl WebService for HttpService {
    async fn send(&self, request: &ServiceRequest) -> Result<ServiceAnswer> {
        let _permit = self.permits.acquire().await;
        let started = Instant::now();
        let mut wait = FIRST_WAIT;
        loop {
            let built = match self.build(request) {
                Ok(built) => built,
                Err(fault) => return Ok(Err(HostError::Invalid(fault))),
            };
            let only_reads = built.method().is_safe();
            let trouble = match self.attempt(built).await {
                Ok(answer) => {
                    if only_reads && answer.as_ref().is_ok_and(|reply| reply.status < 300) {
                        *lock(&self.known_good) = Some(request.clone());
                    }
                    return Ok(answer);
                }
                Err(trouble) => trouble,
            };
            if !trouble.may_repeat || started.elapsed() + wait > self.patience {
                // A proxy may answer a probe while nothing behind it works, so only a real request
                // can clear the service.
                let can_be_cleared = lock(&self.known_good).is_some();
                return match trouble.answer {
                    Some(answer) if can_be_cleared && self.works().await => Ok(answer),
                    _ => Err(self.outage(&trouble.cause)),
                };
            }
            tokio::time::sleep(wait).await;
            wait = LONGEST_WAIT.min(2 * wait);
        }
    }
}

/// The service's URL, if its settings are sound and each of its keys may be sent there.
fn checked_url(settings: &ServiceSettings) -> Result<Url> {
    settings.check_ranges()?;
    let base = target::parse_url(settings.url.trim())?;
    headers::plain(&settings.headers)?;
    if let Some(source) = &settings.api_key_env {
        key::check_variable(source, "api_key_env", &base, &variable)?;
    }
    for source in settings.headers_env.values() {
        key::check_variable(source, "headers_env", &base, &variable)?;
    }
    Ok(base)
}

/// Whether `status` is that of a gateway or a server with nothing working behind it.
fn is_unavailable(status: u16) -> bool {
    (502..=504).contains(&status)
}
