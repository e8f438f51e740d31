//! Telling the user what an endpoint does that they would not expect.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use coevo_core::abi::Finish;
use coevo_core::lock;
use coevo_core::service::model::{Completion, Request};
use coevo_core::service::progress::Progress;
use coevo_core::unanswered::is_cut_before_answer;

use crate::failure::{Failure, Fault};
use crate::target::Target;

/// A wait is shown once it has lasted this long, and again each time that it has lasted as long.
const WAIT_INTERVAL: Duration = Duration::from_secs(20);

pub struct Notices {
    progress: Arc<dyn Progress>,
    /// The topics on which the user has been warned.
    warned: Mutex<BTreeSet<String>>,
    /// When the user was last told of a wait that is not over.
    waiting: Mutex<Option<Instant>>,
}

impl Notices {
    pub fn new(progress: Arc<dyn Progress>) -> Self {
        Self {
            progress,
            warned: Mutex::default(),
            waiting: Mutex::default(),
        }
    }

    pub fn warn_once(&self, topic: &str, warning: &str) {
        if lock(&self.warned).insert(topic.into()) {
            self.progress.warn(warning);
        }
    }

    /// Tells of each secret that will go to a remote host that is no vendor's.
    pub fn destination(&self, target: &Target) {
        if crate::http::is_loopback(&target.base) {
            return;
        }
        let base = &target.base;
        let key = target.key().filter(|_| !target.is_vendor());
        for key in key.into_iter().chain(target.header_secrets()) {
            let sending = format!("sending the key in `{}`", key.variable);
            if base.scheme() == "https" {
                self.progress.say(&format!("{sending} to {base}"));
            } else {
                self.progress
                    .warn(&format!("{sending} unencrypted to {base}"));
            }
        }
    }

    /// Tells that a request will be sent again after `failure`, once a `wait` is over. Nothing has
    /// succeeded for the time `waited`, and `patience` is the longest that this may last.
    pub fn retry(
        &self,
        target: &Target,
        failure: &Failure,
        waited: Duration,
        wait: Duration,
        patience: Option<Duration>,
    ) {
        let name = target.name();
        let summary = failure.summary(target);
        let limit = match patience {
            Some(patience) => format!("for up to {} s (`patience`)", patience.as_secs()),
            None => "a limited number of times (`retries`)".into(),
        };
        if failure.fault == Fault::RateLimit {
            let warning = format!("`{name}` limits the rate, so coevo slows down: {summary}");
            self.warn_once("rate limit", &warning);
        } else {
            let cause = failure.to_outage(target, 1).cause;
            self.warn_once("retry", &format!("{cause}; trying again {limit}"));
        }

        let mut told = lock(&self.waiting);
        let is_long = waited + wait >= WAIT_INTERVAL;
        if is_long && told.is_none_or(|told| told.elapsed() >= WAIT_INTERVAL) {
            *told = Some(Instant::now());
            let waited = waited.as_secs();
            let wait = wait.as_secs();
            self.progress.say(&format!(
                "waiting for `{name}` {limit}: {waited} s so far, next try in {wait} s: {summary}"
            ));
        }
    }

    /// Tells that a wait is over, and warns of anything amiss in the reply to `request`.
    pub fn reply(&self, target: &Target, completion: &Completion, request: &Request) {
        let name = target.name();
        let reply = &completion.reply;
        if lock(&self.waiting).take().is_some() {
            self.progress.say(&format!("`{name}` replies again"));
        }
        for workaround in &completion.workarounds {
            self.warn_once(workaround, &format!("`{name}` {workaround}"));
        }
        if reply.usage.estimated {
            let warning = format!("`{name}` reports no token counts, so its spend is estimated");
            self.warn_once("usage", &warning);
        }
        if is_cut_before_answer(reply) {
            let limit = or_unset(request.max_tokens);
            let thinking = or_unset(target.settings.thinking);
            // `reasoning_tokens` is added only to a limit that is sent.
            let remedy = match request.max_tokens.or(target.default_max_tokens()) {
                Some(_) => "raise its `reasoning_tokens`",
                None => "give it a `max_tokens` above the server's own",
            };
            let warning = format!(
                "`{name}` reached its token limit before it answered (`max_tokens` is {limit}, \
                 `thinking` is {thinking}); {remedy}, or set `thinking = false`"
            );
            self.warn_once("truncated", &warning);
        }
        if reply.finish == Finish::Filtered {
            let warning = format!(
                "`{name}` declined to answer, or its vendor's content filter withheld the reply; \
                 if that happens often, change the prompt or the model"
            );
            self.warn_once("filtered", &warning);
        }
        let lacks_price = target.settings.prices.is_some_and(|p| p.cached.is_none());
        if completion.cache.read_tokens > 0 && lacks_price {
            let warning = format!(
                "`{name}` reads input from its cache, which coevo prices in full until you give \
                 `prices.cached`"
            );
            self.warn_once("cached price", &warning);
        }
        if let Some(doubt) = target.protocol.doubt(target, request, completion) {
            self.warn_once("doubt", &format!("`{name}` {doubt}"));
        }
    }
}

fn or_unset(setting: Option<impl ToString>) -> String {
    setting.map_or("unset".into(), |value| value.to_string())
}
