//! A task's services: HTTP servers of the user's own, which the task's scripts call by name.
//!
//! A reply is the script's to read, whatever its status, unless it shows that the service is down
//! or that its key is wrong. That is an outage, and never becomes a score.

mod address;
mod settings;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use coevo_core::abi::{HostError, ServiceReply, ServiceRequest};
use coevo_core::service::web::{ServiceAnswer, WebService};
use coevo_core::{Error, Result};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use reqwest::{Client, Method, Request, Url};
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
}

/// What came of sending a request once.
enum Attempt {
    Answered(ServiceAnswer),
    /// The service is down, for this reason.
    Down {
        cause: String,
        may_repeat: bool,
    },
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
        }
        text
    }

    async fn attempt(&self, request: Request) -> Attempt {
        // Any other request may have had its effect, even if no reply came.
        let only_reads = request.method().is_safe();
        let down = |cause, may_repeat| Attempt::Down { cause, may_repeat };
        let failure = match self.exchange(request).await {
            Ok(reply) => {
                let cause = format!("HTTP {}", reply.status);
                return match reply.status {
                    401 => down(cause, false),
                    429 | 503 => down(cause, true),
                    502 | 504 => down(cause, only_reads),
                    _ => Attempt::Answered(Ok(reply)),
                };
            }
            Err(failure) => failure,
        };
        let is_requests_fault = match failure.fault {
            Fault::Oversized => true,
            Fault::Unreachable | Fault::Timeout => false,
            // A service that drops this request, and answers another, has crashed on this one.
            _ => self.probe().await.is_ok(),
        };
        if is_requests_fault {
            let cause = format!("the service `{}` failed: {}", self.name, failure.message);
            return Attempt::Answered(Err(HostError::Failed(self.masked(cause))));
        }
        let was_not_sent = failure.fault == Fault::Unreachable;
        down(failure.message, only_reads || was_not_sent)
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
            match self.attempt(built).await {
                Attempt::Answered(answer) => return Ok(answer),
                Attempt::Down { cause, may_repeat } => {
                    if !may_repeat || started.elapsed() + wait > self.patience {
                        return Err(self.outage(&cause));
                    }
                }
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
