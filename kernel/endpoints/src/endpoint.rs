//! One remote model: it sends a request until there is a reply, a refusal or an outage.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use coevo_core::abi::{Finish, Message};
use coevo_core::service::model::{Completion, Model, Request};
use coevo_core::service::progress::Progress;
use coevo_core::{Error, ErrorKind, Result, lock};
use reqwest::Client;
use serde_json::Value;
use tokio::sync::{Semaphore, SetOnce};

use crate::failure::{self, Failure, Fault};
use crate::quirks::{self, Body, Quirk, Quirks};
use crate::reply::{self, Prefill};
use crate::retry::{Next, Policy};
use crate::server::{Server, Vendor};
use crate::target::Target;
use crate::{anthropic, http, openai};

const TIMEOUT: Duration = Duration::from_secs(600);
const STREAM_TIMEOUT: Duration = Duration::from_secs(3600);
pub const PROBE: &str = "Say OK.";

pub struct Endpoint {
    target: Target,
    progress: Arc<dyn Progress>,
    client: OnceLock<Result<Client>>,
    turns: Semaphore,
    quirks: Mutex<Quirks>,
    /// The server has replied at least once.
    proven: AtomicBool,
    /// An outage ends the run, so it also ends the requests that are waiting for a turn or a retry.
    outage: SetOnce<Error>,
    warned: Mutex<BTreeSet<&'static str>>,
}

/// A request in the server's own terms.
struct Attempt<'a> {
    url: String,
    body: Body,
    prefill: Prefill<'a>,
}

#[async_trait]
impl Model for Endpoint {
    async fn revision(&self) -> Result<String> {
        Ok(self.target.model.clone())
    }

    async fn chat(&self, request: Request) -> Result<Completion> {
        let client = self.client.get_or_init(|| self.open()).clone()?;
        // A request keeps its turn while it backs off, which eases the load on a busy server.
        let _turn = self.turns.acquire().await;
        if let Some(outage) = self.outage.get() {
            return Err(outage.clone());
        }
        let result = match self.persist(&client, &request).await {
            Err(error) if is_unexplained(&error) => {
                Err(self.probe(&client).await.err().unwrap_or(error))
            }
            result => result,
        };
        match &result {
            Ok(completion) => self.remark_on(completion, &request),
            Err(error) if error.kind == ErrorKind::Refused => {
                self.warn_once("refused", &error.cause)
            }
            Err(error) => drop(self.outage.set(error.clone())),
        }
        result
    }
}

impl Endpoint {
    pub fn new(target: Target, progress: Arc<dyn Progress>) -> Self {
        Self {
            turns: Semaphore::new(target.concurrency()),
            target,
            progress,
            client: OnceLock::new(),
            quirks: Mutex::default(),
            proven: AtomicBool::new(false),
            outage: SetOnce::new(),
            warned: Mutex::default(),
        }
    }

    fn open(&self) -> Result<Client> {
        let Target { base, .. } = &self.target;
        if let Some(key) = self
            .target
            .key()
            .filter(|_| !self.target.is_loopback() && Vendor::at(base).is_none())
        {
            match base.scheme() {
                "https" => self
                    .progress
                    .say(&format!("sending the key in `{}` to {base}", key.variable)),
                _ => self.progress.warn(&format!(
                    "sending the key in `{}` unencrypted to {base}",
                    key.variable
                )),
            }
        }
        http::client(&self.target)
    }

    async fn persist(&self, client: &Client, request: &Request) -> Result<Completion> {
        let (mut quirks, mut attempts) = (Quirks::new(), 1);
        loop {
            quirks.extend(lock(&self.quirks).iter());
            let attempt = self.prepare(request, &quirks);
            let failure = match self.send(client, &attempt).await {
                Ok(mut completion) => {
                    self.learn(quirks);
                    self.scrub(&mut completion);
                    reply::settle(&mut completion, request, attempt.prefill);
                    return Ok(completion);
                }
                Err(failure) => failure,
            };

            let prefilled = attempt.prefill.is_sent();
            if failure.fault == Fault::Request
                && let Some(quirk) = Quirk::suspect(
                    &failure.message,
                    &attempt.body,
                    self.target.server,
                    prefilled,
                    &quirks,
                )
            {
                quirks.insert(quirk);
                continue;
            }
            let policy = Policy {
                retries: self.target.settings.retries,
                proven: self.proven.load(Ordering::Relaxed),
            };
            let Next::RetryIn(wait) = policy.after(&failure, attempts, rand::random()) else {
                return Err(failure.into_error(&self.target, attempts));
            };
            self.warn_once(
                "retry",
                &format!(
                    "{}; trying again",
                    failure.into_error(&self.target, 1).cause
                ),
            );
            if let Ok(outage) = tokio::time::timeout(wait, self.outage.wait()).await {
                return Err(outage.clone());
            }
            attempts += 1;
        }
    }

    fn prepare<'a>(&self, request: &'a Request, quirks: &Quirks) -> Attempt<'a> {
        let Target {
            server,
            settings,
            base,
            ..
        } = &self.target;
        let thinks = settings.thinking == Some(true);
        // A reply that has already begun leaves no room to think first.
        let continues = server.prefills() && !thinks && !quirks.contains(&Quirk::NoPrefill);
        // llama.cpp also speaks Anthropic's protocol.
        let may_echo =
            matches!(server, Server::LlamaCpp | Server::Anthropic) && Vendor::at(base).is_none();
        let prefill = match request
            .prefill
            .as_deref()
            .filter(|prefill| !prefill.trim().is_empty())
        {
            None => Prefill::None,
            Some(prefill) if continues && may_echo => Prefill::Echoed(prefill),
            Some(prefill) if continues => Prefill::Sent(prefill),
            Some(prefill) => Prefill::Asked(prefill),
        };
        let mut request = request.clone();
        prefill.apply(&mut request);
        if thinks {
            // A server would obey a stop string in the middle of the reasoning.
            request.stop.clear();
        }

        let prefilled = prefill.is_sent();
        let (url, fields) = match server {
            Server::Anthropic => (
                self.target.url("messages"),
                anthropic::body(&self.target, &request, quirks),
            ),
            _ => (
                openai::url(&self.target, prefilled),
                openai::body(&self.target, &request, prefilled),
            ),
        };
        let mut body = if let Value::Object(fields) = fields {
            fields
        } else {
            Body::new()
        };
        body.retain(|_, value| {
            !value.is_null() && value.as_array().is_none_or(|list| !list.is_empty())
        });
        body.extend(settings.extra.clone());
        quirks.iter().for_each(|quirk| quirk.apply(&mut body));
        Attempt { url, body, prefill }
    }

    async fn send(&self, client: &Client, attempt: &Attempt<'_>) -> Result<Completion, Failure> {
        let usual = if attempt.body.contains_key("stream") {
            STREAM_TIMEOUT
        } else {
            TIMEOUT
        };
        let timeout = self
            .target
            .settings
            .timeout
            .map_or(usual, Duration::from_secs_f64);
        let body = http::send(client.post(&attempt.url).json(&attempt.body), timeout).await?;
        match self.target.server {
            Server::Anthropic => anthropic::parse(&body),
            _ => openai::parse(&body),
        }
    }

    /// Remembers the quirks of a request that succeeded. One that failed proves nothing, so a
    /// guest's bad request cannot change what others send.
    fn learn(&self, quirks: Quirks) {
        self.proven.store(true, Ordering::Relaxed);
        for quirk in quirks {
            if lock(&self.quirks).insert(quirk) {
                self.progress
                    .warn(&format!("`{}` {quirk}", self.target.name()));
            }
        }
    }

    /// Checks that the server takes the plainest request. Some answer 400 to everything once an
    /// account is blocked, and that must not become a harness's score.
    async fn probe(&self, client: &Client) -> Result<()> {
        let request = Request {
            messages: vec![Message::new("user", PROBE)],
            max_tokens: Some(16),
            ..Request::default()
        };
        match self.persist(client, &request).await {
            Err(error) if is_unexplained(&error) => {
                let blamed = self
                    .target
                    .settings
                    .extra
                    .keys()
                    .find(|field| quirks::names(&error.cause, field));
                Err(Error::outage(error.cause).hint(match blamed {
                    Some(field) => format!("correct or remove `{field}` in the model's `extra`"),
                    None => "it refuses even the plainest request; check the account's limits and the model".into(),
                }))
            }
            Err(error) if error.kind != ErrorKind::Refused => Err(error),
            _ => Ok(()),
        }
    }

    fn scrub(&self, completion: &mut Completion) {
        let Some(key) = self.target.key() else { return };
        let Completion {
            reply, reasoning, ..
        } = completion;
        key.scrub(&mut reply.text);
        key.scrub(reasoning);
        if let Finish::Other(reason) = &mut reply.finish {
            key.scrub(reason);
        }
        for call in &mut reply.tool_calls {
            key.scrub(&mut call.id);
            key.scrub(&mut call.name);
            key.scrub_json(&mut call.arguments);
        }
    }

    fn remark_on(&self, Completion { reply, .. }: &Completion, request: &Request) {
        let name = self.target.name();
        if reply.usage.estimated {
            self.warn_once(
                "usage",
                &format!("`{name}` reports no token counts, so its spend is estimated"),
            );
        }
        if reply.finish == Finish::Length && reply.text.trim().is_empty() {
            let limit = request
                .max_tokens
                .map_or("unset".into(), |most| most.to_string());
            let thinking = self
                .target
                .settings
                .thinking
                .map_or("unset".into(), |on| on.to_string());
            let warning = format!(
                "`{name}` reached its token limit before it answered (`max_tokens` is {limit}, `thinking` is \
                 {thinking}); raise `max_tokens`, or set `thinking = false`"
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

/// Whether `error` is a refusal that blames neither the request's size nor its content.
fn is_unexplained(error: &Error) -> bool {
    error.kind == ErrorKind::Refused && !failure::mentions(&error.cause, &failure::SIZE_OR_CONTENT)
}
