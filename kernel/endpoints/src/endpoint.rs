//! One remote model. It sends a request until there is a reply, a refusal or an outage.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use coevo_core::service::model::{Completion, Gate, Model, Request, TokenBounds};
use coevo_core::service::progress::Progress;
use coevo_core::{Error, Result, lock};
use reqwest::Client;
use tokio::sync::Semaphore;

use crate::attempt::Attempt;
use crate::blame::Suspicion;
use crate::failure::{Failure, Fault};
use crate::flow::{Flow, Load};
use crate::http;
use crate::kind::{Kind, PROBE_MAX_TOKENS};
use crate::knowledge::Knowledge;
use crate::notices::Notices;
use crate::prefill::{Prefill, PrefillSupport};
use crate::prefixes::Prefixes;
use crate::quirks::{Quirk, Quirks, Workaround};
use crate::retry::{Next, Policy, Streak};
use crate::target::Target;

/// The fields by which the `extra` setting can replace a request's token limit.
const LIMIT_FIELDS: [&str; 3] = ["max_tokens", "max_completion_tokens", "max_output_tokens"];
/// How often a request that waits looks whether it is still wanted.
const GATE_INTERVAL: Duration = Duration::from_millis(100);

pub struct Endpoint {
    target: Target,
    client: OnceLock<Result<Client>>,
    /// One permit for each request that may be under way.
    permits: Semaphore,
    flow: Arc<Flow>,
    knowledge: Knowledge,
    has_responded: AtomicBool,
    /// The last probe of each kind. It is held during a probe, so that requests can share one.
    probes: tokio::sync::Mutex<BTreeMap<ProbeKind, Probe>>,
    prefixes: Mutex<Prefixes>,
    notices: Notices,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ProbeKind {
    kind: Kind,
    /// Whether it repeats a request that the server has answered, where there is one.
    is_real: bool,
}

struct Probe {
    sent: Instant,
    failure: Option<Failure>,
}

/// A request on its way to a reply.
struct Sending<'a> {
    gate: &'a dyn Gate,
    request: &'a Request,
    kind: Kind,
    cache_marks: Vec<usize>,
    /// Those that its own failures have suggested.
    workarounds: Vec<Workaround>,
    /// Whether its last attempt was.
    is_streamed: bool,
}

impl<'a> Sending<'a> {
    fn new(gate: &'a dyn Gate, request: &'a Request) -> Self {
        Self {
            gate,
            request,
            kind: Kind::of(request),
            cache_marks: Vec::new(),
            workarounds: Vec::new(),
            is_streamed: false,
        }
    }
}

struct AlwaysOpen;

impl Gate for AlwaysOpen {
    fn check(&self) -> Result<()> {
        Ok(())
    }
}

#[async_trait]
impl Model for Endpoint {
    async fn revision(&self) -> Result<String> {
        Ok(self.target.model.clone())
    }

    async fn chat(&self, request: Request) -> Result<Completion> {
        self.chat_through(&AlwaysOpen, request).await
    }

    async fn chat_through(&self, gate: &dyn Gate, mut request: Request) -> Result<Completion> {
        let target = &self.target;
        if let Some(format) = &request.response_format
            && !target.protocol.enforces(format)
        {
            request.ask_for_format_in_words();
        }
        // A request keeps its permit while it backs off, which eases the load on a busy server.
        let _permit = wait_for(self.permits.acquire(), gate).await?;
        let mut sending = Sending::new(gate, &request);
        if target.settings.prompt_cache != Some(false) && target.protocol.takes_cache_marks(target)
        {
            sending.cache_marks = lock(&self.prefixes).marks(&request, Instant::now());
        }
        let mut completion = self.send_with_retries(&mut sending).await?;
        completion.workarounds = self.keep_workarounds(&sending);
        self.notices.reply(target, &completion, &request);
        let input_tokens = completion.reply.usage.input_tokens;
        self.knowledge.add_reply(request, input_tokens);
        Ok(completion)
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
        let least = self.target.protocol.least_max_tokens();
        let raised = request
            .max_tokens
            .map_or(0, |limit| least.saturating_sub(limit));
        TokenBounds {
            input: TokenBounds::of(&asked).input + extra_bytes as u64,
            added_output: asked.max_tokens.unwrap_or(0).max(raised).into(),
            default_limit: self.target.default_max_tokens(),
            forced_limit: forced.max().map(|most| most.try_into().unwrap_or(u32::MAX)),
        }
    }
}

impl Endpoint {
    /// Endpoints of one model on one server share their `flow`.
    pub fn new(target: Target, flow: Arc<Flow>, progress: Arc<dyn Progress>) -> Self {
        Self {
            permits: Semaphore::new(target.concurrency()),
            target,
            client: OnceLock::new(),
            flow,
            knowledge: Knowledge::default(),
            has_responded: AtomicBool::new(false),
            probes: tokio::sync::Mutex::default(),
            prefixes: Mutex::default(),
            notices: Notices::new(progress),
        }
    }

    fn client(&self) -> Result<&Client> {
        let client = self.client.get_or_init(|| {
            self.notices.destination(&self.target);
            http::client(&self.target)
        });
        client.as_ref().map_err(Error::clone)
    }

    /// Sends a request until it gets a reply, is shown to be at fault, or the server is given up.
    async fn send_with_retries(&self, sending: &mut Sending<'_>) -> Result<Completion> {
        let target = &self.target;
        let mut streak = Streak::default();
        let mut suspicion = Suspicion::default();
        loop {
            let mut failure = match self.send(sending).await? {
                Ok(completion) => return Ok(completion),
                Err(failure) if failure.blames_request() => return Err(self.refuse(&failure)),
                Err(failure) => failure,
            };
            if suspicion.needs_probe(&failure) {
                let is_real = suspicion.needs_real_probe(&failure);
                match self.probe(sending, is_real).await? {
                    Some(of_probe) if of_probe.is_refusal() => {
                        return Err(self.refusal_of_kind(&of_probe, sending.kind));
                    }
                    Some(of_probe) => {
                        suspicion.clear();
                        failure = of_probe;
                    }
                    None if !suspicion.is_confirmed(&failure) => streak.forgive(),
                    // How long a reply takes depends on the server's load, so it is never a result.
                    None if failure.fault == Fault::Timeout => {
                        return Err(failure.to_outage(target, 1));
                    }
                    None => return Err(self.refuse(&failure)),
                }
            }
            if !failure.is_refusal() {
                streak.add(Instant::now(), self.knowledge.last_reply(sending.kind));
                self.back_off(&failure, streak, sending.gate).await?;
            }
        }
    }

    /// Sends a request at the server's pace, and again after a rate limit or with a workaround. The
    /// inner error is any other failure.
    async fn send(&self, sending: &mut Sending<'_>) -> Result<Result<Completion, Failure>> {
        let client = self.client()?;
        let mut limited = Streak::default();
        loop {
            let mut slot = wait_for(self.flow.start(), sending.gate).await?;
            // Other requests may have learned something in the meantime.
            let mut quirks: Quirks = self.knowledge.quirks(sending.kind).into_keys().collect();
            quirks.extend(
                sending
                    .workarounds
                    .iter()
                    .map(|workaround| workaround.quirk),
            );
            let attempt =
                Attempt::new(&self.target, sending.request, &sending.cache_marks, &quirks);
            let result = attempt.send(client).await;
            sending.is_streamed = attempt.is_streamed;
            slot.load = self.observe(&result);
            drop(slot);

            let Err(failure) = &result else {
                return Ok(result);
            };
            if failure.fault == Fault::RateLimit {
                limited.add(Instant::now(), self.knowledge.last_reply_of_any_kind());
                self.back_off(failure, limited, sending.gate).await?;
            } else if let Some(workaround) = attempt.workaround(failure, &quirks) {
                let model = self.target.name();
                let quirk = workaround.quirk.describe(sending.kind);
                tracing::debug!(model, quirk, "sending a refused request again, changed");
                sending.workarounds.push(workaround);
            } else {
                return Ok(result);
            }
        }
    }

    /// Notes what `result` shows of the server.
    fn observe(&self, result: &Result<Completion, Failure>) -> Load {
        if !matches!(result, Err(failure) if failure.fault == Fault::Unreachable) {
            self.has_responded.store(true, Ordering::Relaxed);
        }
        match result {
            Ok(_) => Load::Light,
            Err(failure) if failure.fault == Fault::RateLimit => Load::Limited(failure.retry_after),
            Err(failure) if failure.fault == Fault::Timeout => Load::Swamped,
            Err(_) => Load::Unknown,
        }
    }

    /// How the server now fails on a probe of the kind of `failed`, if it does.
    async fn probe(&self, failed: &Sending<'_>, is_real: bool) -> Result<Option<Failure>> {
        let kind = failed.kind;
        let probe_kind = ProbeKind { kind, is_real };
        let wanted = Instant::now();
        let mut probes = wait_for(self.probes.lock(), failed.gate).await?;
        if let Some(shared) = probes.get(&probe_kind).filter(|last| last.sent > wanted) {
            return Ok(shared.failure.clone());
        }
        let model = self.target.name();
        tracing::debug!(model, %kind, is_real, "probing whether the server fails on all");
        let sent = Instant::now();
        let request = match self.knowledge.shortest_answered(kind) {
            Some(answered) if is_real => Request {
                max_tokens: Some(PROBE_MAX_TOKENS),
                ..answered
            },
            _ => kind.probe(),
        };
        let mut sending = Sending::new(failed.gate, &request);
        if failed.is_streamed {
            sending.workarounds.push(Workaround::once(Quirk::Streams));
        }
        let failure = self.send(&mut sending).await?.err();
        // A server that minds the probe's low token limit is working.
        let failure = failure.filter(|failure| !failure.blames_request());
        let probe = Probe {
            sent,
            failure: failure.clone(),
        };
        probes.insert(probe_kind, probe);
        Ok(failure)
    }

    /// Waits until the next attempt is due, or returns the outage that ends the request.
    async fn back_off(&self, failure: &Failure, streak: Streak, gate: &dyn Gate) -> Result<()> {
        let target = &self.target;
        let policy = Policy {
            retries: target.settings.retries,
            patience: target.settings.patience.map(Duration::from_secs_f64),
            has_responded: self.has_responded.load(Ordering::Relaxed),
        };
        let model = target.name();
        let attempts = streak.failures;
        let fault = failure.fault;
        let cause = failure.for_log(target);
        let Next::RetryIn(wait) = policy.after(failure, streak, rand::random()) else {
            tracing::info!(model, attempts, ?fault, cause, "giving up on a request");
            return Err(failure.to_outage(target, attempts));
        };
        let wait_seconds = wait.as_secs_f64();
        tracing::info!(
            model,
            attempts,
            wait_seconds,
            ?fault,
            cause,
            "retrying a request"
        );
        let waited = streak.duration;
        self.notices
            .retry(target, failure, waited, wait, policy.patience(failure));
        wait_for(tokio::time::sleep(wait), gate).await
    }

    /// The error of a request that is itself at fault.
    fn refuse(&self, failure: &Failure) -> Error {
        let model = self.target.name();
        let cause = failure.for_log(&self.target);
        tracing::info!(model, cause, "giving up on a request that is at fault");
        let error = failure.to_refusal(&self.target);
        self.notices.warn_once("refused", &error.cause);
        error
    }

    /// The outage of a server that refuses all requests of `kind`, as some do once an account is
    /// blocked. That must not become a harness's score.
    fn refusal_of_kind(&self, failure: &Failure, kind: Kind) -> Error {
        let outage = failure.to_outage(&self.target, 1);
        if kind == Kind::default() || failure.fault != Fault::Request {
            return outage;
        }
        let hint = format!(
            "it refuses all {kind}, even the plainest; check that the model and its server \
             support them, and the account's limits"
        );
        outage.context(format_args!("on {kind}")).hint(hint)
    }

    /// Keeps the lasting workarounds of a request that succeeded, and describes all that it had.
    fn keep_workarounds(&self, sending: &Sending) -> Vec<String> {
        let mut all = self.knowledge.quirks(sending.kind);
        let mut descriptions = Vec::new();
        for &Workaround { quirk, is_lasting } in &sending.workarounds {
            if !is_lasting {
                descriptions.push(quirk.describe("some requests"));
            } else if all.insert(quirk, sending.kind).is_none() {
                let model = self.target.name();
                let change = quirk.describe(sending.kind);
                tracing::info!(model, change, "changing all later requests of a kind");
                self.knowledge.add_quirk(sending.kind, quirk);
            }
        }
        descriptions.extend(all.iter().map(|(quirk, kind)| quirk.describe(kind)));
        descriptions
    }
}

/// Waits for `event`, unless `gate` is closed before it or when it comes.
async fn wait_for<T>(event: impl Future<Output = T>, gate: &dyn Gate) -> Result<T> {
    tokio::pin!(event);
    loop {
        let outcome = tokio::time::timeout(GATE_INTERVAL, &mut event).await;
        gate.check()?;
        if let Ok(value) = outcome {
            return Ok(value);
        }
    }
}
