//! One remote model. It sends a request until there is a reply, a refusal or an outage.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use coevo_core::abi::{Finish, Message, Reply};
use coevo_core::service::model::{Completion, Model, Request, TokenBounds};
use coevo_core::service::progress::Progress;
use coevo_core::{Error, ErrorKind, Result, lock};
use reqwest::Client;
use tokio::sync::{Semaphore, SetOnce};

use crate::failure::{self, Failure, Fault};
use crate::prefill::{Prefill, PrefillSupport};
use crate::protocols::{self, Call, Encoded};
use crate::quirks::{self, Quirk, Quirks, Refusal};
use crate::retry::{Next, Policy};
use crate::target::Target;
use crate::{http, reply};

const TIMEOUT: Duration = Duration::from_secs(600);
const STREAM_TIMEOUT: Duration = Duration::from_secs(3600);
/// The prompt that finds out whether a server refuses every request.
pub const PROBE: &str = "Say OK.";
const PROBE_MAX_TOKENS: u32 = 16;
/// The fields by which the `extra` setting can replace a request's token limit.
const LIMIT_FIELDS: [&str; 2] = ["max_tokens", "max_completion_tokens"];

pub struct Endpoint {
    target: Target,
    progress: Arc<dyn Progress>,
    client: OnceLock<Result<Client>>,
    /// One permit for each request that may be in flight.
    permits: Semaphore,
    /// The workarounds that this server is known to need.
    quirks: Mutex<Quirks>,
    has_replied: AtomicBool,
    /// An outage ends the run, so it also ends the requests that wait for a permit or a retry.
    outage: SetOnce<Error>,
    /// The topics on which the user has been warned.
    warned: Mutex<BTreeSet<&'static str>>,
}

/// A request that is ready to send.
struct Attempt<'a> {
    encoded: Encoded,
    prefill: Prefill<'a>,
}

#[async_trait]
impl Model for Endpoint {
    async fn revision(&self) -> Result<String> {
        Ok(self.target.model.clone())
    }

    async fn chat(&self, request: Request) -> Result<Completion> {
        let client = self.client.get_or_init(|| self.open_client()).clone()?;
        // A request keeps its permit while it backs off, which eases the load on a busy server.
        let _permit = self.permits.acquire().await;
        if let Some(outage) = self.outage.get() {
            return Err(outage.clone());
        }
        let mut result = self.send_with_retries(&client, &request).await;
        if result.as_ref().is_err_and(is_unexplained_refusal)
            && let Err(outage) = self.probe(&client).await
        {
            result = Err(outage);
        }
        match &result {
            Ok(completion) => self.warn_about(&completion.reply, &request),
            Err(error) if error.kind == ErrorKind::Refused => {
                self.warn_once("refused", &error.cause);
            }
            Err(error) => {
                // Only the first outage is kept.
                let _ = self.outage.set(error.clone());
            }
        }
        result
    }

    fn token_bounds(&self, request: &Request) -> TokenBounds {
        // Any server may turn out to refuse a prefill. Asking for it then takes the most tokens,
        // both in the prompt and beyond the limit.
        let mut asked = Request {
            max_tokens: Some(0),
            prefill: None,
            ..request.clone()
        };
        Prefill::new(request.prefill.as_deref(), PrefillSupport::None).apply(&mut asked);
        let extra = &self.target.settings.extra;
        let forced = LIMIT_FIELDS
            .iter()
            .filter_map(|field| extra.get(*field)?.as_u64());
        // A field of `extra`, such as a system prompt or a schema, may reach the prompt.
        let extra_bytes: usize = extra.values().map(|value| value.to_string().len()).sum();
        TokenBounds {
            input: TokenBounds::of(&asked).input + extra_bytes as u64,
            added_output: asked.max_tokens.unwrap_or(0).into(),
            default_limit: self.target.protocol.default_max_tokens(),
            forced_limit: forced.max().map(|most| most.try_into().unwrap_or(u32::MAX)),
        }
    }
}

impl Endpoint {
    pub fn new(target: Target, progress: Arc<dyn Progress>) -> Self {
        Self {
            permits: Semaphore::new(target.concurrency()),
            target,
            progress,
            client: OnceLock::new(),
            quirks: Mutex::default(),
            has_replied: AtomicBool::new(false),
            outage: SetOnce::new(),
            warned: Mutex::default(),
        }
    }

    /// Makes the client, and tells the user if a key will go to a remote host that is no vendor's.
    fn open_client(&self) -> Result<Client> {
        let target = &self.target;
        if let Some(key) = target.key()
            && !target.is_loopback()
            && !target.is_vendor()
        {
            let sending = format!("sending the key in `{}`", key.variable);
            let base = &target.base;
            if base.scheme() == "https" {
                self.progress.say(&format!("{sending} to {base}"));
            } else {
                self.progress
                    .warn(&format!("{sending} unencrypted to {base}"));
            }
        }
        http::client(target)
    }

    async fn send_with_retries(&self, client: &Client, request: &Request) -> Result<Completion> {
        let mut quirks = Quirks::new();
        let mut attempts = 1;
        loop {
            // Other requests may have learned something in the meantime.
            quirks.extend(lock(&self.quirks).iter());
            let attempt = self.prepare(request, &quirks);
            let failure = match self.send(client, &attempt.encoded).await {
                Ok(mut completion) => {
                    self.has_replied.store(true, Ordering::Relaxed);
                    self.remember(quirks);
                    reply::normalise(&mut completion, request, attempt.prefill);
                    return Ok(completion);
                }
                Err(failure) => failure,
            };
            if let Some(quirk) = self.workaround(&failure, &attempt, &quirks) {
                let model = self.target.name();
                tracing::debug!(model, %quirk, "sending a refused request again, changed");
                quirks.insert(quirk);
            } else {
                self.back_off(&failure, attempts).await?;
                attempts += 1;
            }
        }
    }

    fn prepare<'a>(&self, request: &'a Request, quirks: &Quirks) -> Attempt<'a> {
        let target = &self.target;
        let thinks = target.settings.thinking == Some(true);
        // A reply that has already begun leaves the model no room to think first.
        let support = if thinks || quirks.contains(&Quirk::NoPrefill) {
            PrefillSupport::None
        } else {
            target.protocol.prefill_support(target)
        };
        let prefill = Prefill::new(request.prefill.as_deref(), support);
        let mut request = request.clone();
        prefill.apply(&mut request);
        if thinks {
            // A server would obey a stop string in the middle of the reasoning.
            request.stop.clear();
        }

        let call = Call {
            request: &request,
            prefilled: prefill.is_sent(),
            quirks,
        };
        let mut encoded = target.protocol.encode(target, &call);
        encoded.body.extend(target.settings.extra.clone());
        for quirk in quirks {
            quirk.apply(&mut encoded.body);
        }
        Attempt { encoded, prefill }
    }

    /// Makes one attempt. The key is masked in the completion that it returns.
    async fn send(&self, client: &Client, encoded: &Encoded) -> Result<Completion, Failure> {
        let timeout = match self.target.settings.timeout {
            Some(seconds) => Duration::from_secs_f64(seconds),
            None if encoded.streamed => STREAM_TIMEOUT,
            None => TIMEOUT,
        };
        let request = client.post(&encoded.url).json(&encoded.body);
        let body = http::send(&self.target, request, timeout).await?;
        let mut completion = protocols::decode_body(self.target.protocol, &body)?;
        if let Some(key) = self.target.key() {
            key.scrub_completion(&mut completion);
        }
        Ok(completion)
    }

    /// A change, not among those already `tried`, that may get a refused attempt accepted.
    fn workaround(&self, failure: &Failure, attempt: &Attempt, tried: &Quirks) -> Option<Quirk> {
        if failure.fault != Fault::Request {
            return None;
        }
        let refusal = Refusal {
            message: &failure.message,
            body: &attempt.encoded.body,
            prefilled: attempt.prefill.is_sent(),
            tried,
        };
        refusal.suspect(self.target.protocol)
    }

    /// Waits until the next attempt is due, or returns the error that ends the request.
    async fn back_off(&self, failure: &Failure, attempts: u32) -> Result<()> {
        let target = &self.target;
        let policy = Policy {
            retries: target.settings.retries,
            has_replied: self.has_replied.load(Ordering::Relaxed),
        };
        let Next::RetryIn(wait) = policy.after(failure, attempts, rand::random()) else {
            tracing::info!(
                model = target.name(),
                attempts,
                fault = ?failure.fault,
                cause = failure.for_log(target),
                "giving up on a request"
            );
            return Err(failure.to_error(target, attempts));
        };
        tracing::info!(
            model = target.name(),
            attempts,
            wait_seconds = wait.as_secs_f64(),
            fault = ?failure.fault,
            cause = failure.for_log(target),
            "retrying a request"
        );
        let cause = failure.to_error(target, 1).cause;
        self.warn_once("retry", &format!("{cause}; trying again"));
        match tokio::time::timeout(wait, self.outage.wait()).await {
            Ok(outage) => Err(outage.clone()),
            Err(_wait_is_over) => Ok(()),
        }
    }

    /// Remembers the quirks of a request that succeeded. One that failed proves nothing, so a
    /// guest's bad request cannot change what others send.
    fn remember(&self, quirks: Quirks) {
        let model = self.target.name();
        for quirk in quirks {
            let is_new = lock(&self.quirks).insert(quirk);
            if is_new {
                tracing::info!(model, %quirk, "changing all later requests");
                self.progress.warn(&format!("`{model}` {quirk}"));
            }
        }
    }

    /// Checks that the server takes the plainest request. Some answer 400 to everything once an
    /// account is blocked, and that must not become a harness's score.
    async fn probe(&self, client: &Client) -> Result<()> {
        let model = self.target.name();
        tracing::debug!(model, "probing whether the server refuses every request");
        let request = Request {
            messages: vec![Message::new("user", PROBE)],
            max_tokens: Some(PROBE_MAX_TOKENS),
            ..Request::default()
        };
        match self.send_with_retries(client, &request).await {
            Err(error) if is_unexplained_refusal(&error) => {
                let hint = self.remedy_for_refused_probe(&error.cause);
                Err(Error::outage(error.cause).hint(hint))
            }
            Err(error) if error.kind != ErrorKind::Refused => Err(error),
            _ => Ok(()),
        }
    }

    fn remedy_for_refused_probe(&self, cause: &str) -> String {
        let mut extra_fields = self.target.settings.extra.keys();
        match extra_fields.find(|field| quirks::has_word(cause, field)) {
            Some(field) => format!("correct or remove `{field}` in the model's `extra`"),
            None => {
                "it refuses even the plainest request; check the account's limits and the model"
                    .into()
            }
        }
    }

    /// Warns if the reply's token counts are estimates, or if it was cut before its answer began.
    fn warn_about(&self, reply: &Reply, request: &Request) {
        let name = self.target.name();
        if reply.usage.estimated {
            let warning = format!("`{name}` reports no token counts, so its spend is estimated");
            self.warn_once("usage", &warning);
        }
        if reply.finish == Finish::Length && reply.text.trim().is_empty() {
            let limit = or_unset(request.max_tokens);
            let thinking = or_unset(self.target.settings.thinking);
            let warning = format!(
                "`{name}` reached its token limit before it answered (`max_tokens` is {limit}, \
                 `thinking` is {thinking}); raise `max_tokens`, or set `thinking = false`"
            );
            self.warn_once("truncated", &warning);
        }
    }

    fn warn_once(&self, topic: &'static str, warning: &str) {
        if lock(&self.warned).insert(topic) {
            self.progress.warn(warning);
        }
    }
}

fn or_unset(setting: Option<impl ToString>) -> String {
    setting.map_or("unset".into(), |value| value.to_string())
}

/// Whether `error` is a refusal that blames neither the request's size nor its content.
fn is_unexplained_refusal(error: &Error) -> bool {
    error.kind == ErrorKind::Refused && !failure::mentions(&error.cause, &failure::SIZE_OR_CONTENT)
}
