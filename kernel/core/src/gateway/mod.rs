//! The only way to a model: by role, through the journal, under the caps.
//!
//! A reply is stored before it is returned, a stored reply is never paid for again, and identical
//! requests in flight share one reply. This file routes requests; `budget` counts what they cost,
//! and `cache` reuses what other commands paid for.

mod budget;
mod cache;
mod entries;
mod limit;
mod observed;
mod reservation;
mod send;
mod test_reserve;

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use rand::seq::IndexedRandom;
use tokio::sync::{OnceCell, Semaphore};

use budget::Budget;
pub use budget::stored_spend;
pub(crate) use cache::Reuse;
use cache::RouteCache;
pub use entries::{Charge, Exchange, Revision, Workaround};
pub use observed::Observed;
pub use reservation::Reservation;

use crate::service::journal::Journal;
use crate::service::model::{Completion, Model, ModelSettings, Request, split_base_url};
use crate::spend::{Caps, Spent};
use crate::{Error, ErrorKind, Result, hash, lock};

/// The most requests in flight to one model, where its settings give no `concurrency`.
pub const CONCURRENCY: usize = 256;

/// One model of a role. A role with several is an ensemble.
pub struct Member {
    pub settings: ModelSettings,
    /// Unset in a replay, where only stored replies answer.
    pub model: Option<Arc<dyn Model>>,
}

/// A [`Member`], with what the gateway needs to send requests to it.
struct Route {
    member: Member,
    /// One permit for each request that may be in flight.
    permits: Semaphore,
    /// Set once the model's revision has been checked against the journal.
    revision_checked: OnceCell<()>,
    /// Set where the model's replies are shared with other commands.
    cache: OnceLock<RouteCache>,
}

impl Route {
    fn new(member: Member) -> Arc<Self> {
        let concurrency = member.settings.concurrency.unwrap_or(CONCURRENCY);
        Arc::new(Self {
            member,
            permits: Semaphore::new(concurrency.clamp(1, Semaphore::MAX_PERMITS)),
            revision_checked: OnceCell::new(),
            cache: OnceLock::new(),
        })
    }

    fn model_name(&self) -> &str {
        bare_name(&self.member.settings.name)
    }
}

/// A request, and the model that it goes to unless the journal has its reply.
#[derive(Clone)]
struct Outgoing {
    route: Arc<Route>,
    role: String,
    label: String,
    request: Request,
    /// The key that its [`Exchange`] will have.
    key: String,
    reuse: Reuse,
}

/// A reply and its cost.
#[derive(Clone)]
pub(crate) struct PricedReply {
    /// The key of the stored [`Exchange`].
    pub key: String,
    pub completion: Completion,
    /// What the reply cost when it was new, at the prices of the model that wrote it.
    pub spent: Spent,
}

impl PricedReply {
    /// The reply in `exchange`, or its refusal.
    fn of(key: String, exchange: Exchange) -> Result<Self> {
        let completion = exchange.result?;
        Ok(Self {
            key,
            spent: Spent::of(&completion, exchange.prices),
            completion,
        })
    }
}

/// A reply that any number of callers can wait for.
type SharedReply = Shared<BoxFuture<'static, Result<PricedReply>>>;

pub struct Gateway {
    roles: BTreeMap<String, Vec<Arc<Route>>>,
    journal: Arc<dyn Journal>,
    seed: u64,
    budget: Budget,
    /// The outage that ended the run. No request starts after it.
    outage: Mutex<Option<Error>>,
    /// By the key of their exchange.
    in_flight: Mutex<HashMap<String, SharedReply>>,
    drains: AtomicU64,
}

impl Gateway {
    pub fn new(
        roles: BTreeMap<String, Vec<Member>>,
        journal: Arc<dyn Journal>,
        seed: u64,
        caps: Caps,
    ) -> Result<Arc<Self>> {
        let roles = roles
            .into_iter()
            .map(|(role, members)| (role, members.into_iter().map(Route::new).collect()))
            .collect();
        Ok(Arc::new(Self {
            roles,
            budget: Budget::new(caps, &*journal)?,
            journal,
            seed,
            outage: Mutex::default(),
            in_flight: Mutex::default(),
            drains: AtomicU64::new(0),
        }))
    }

    /// The settings of each model of `role`. A role that the task leaves unset has none.
    pub fn settings(&self, role: &str) -> Vec<&ModelSettings> {
        let routes = self.roles.get(role).into_iter().flatten();
        routes.map(|route| &route.member.settings).collect()
    }

    /// One reply from `role`. `label` tells apart requests that are alike but must be sampled
    /// separately; the same request under the same label always has the same reply.
    pub async fn chat(
        self: &Arc<Self>,
        role: &str,
        request: Request,
        label: &str,
    ) -> Result<Completion> {
        let reply = self.answer(role, request, label, Reuse::Allowed).await?;
        Ok(reply.completion)
    }

    /// Like [`chat`](Self::chat), for the search's own requests, which never go through the cache.
    /// It gives the key of the stored [`Exchange`], and the reply or the model's refusal.
    pub async fn exchange(
        self: &Arc<Self>,
        role: &str,
        request: Request,
        label: &str,
    ) -> Result<(String, Result<Completion>)> {
        let outgoing = self.outgoing(role, request, label, Reuse::Never)?;
        match self.stored_or_new(&outgoing).await {
            Err(error) if error.kind != ErrorKind::Refused => Err(error),
            answered => Ok((outgoing.key, answered.map(|reply| reply.completion))),
        }
    }

    /// Like [`chat`](Self::chat), and also gives the reply's cost, even if it is stored or shared.
    pub(crate) async fn answer(
        self: &Arc<Self>,
        role: &str,
        request: Request,
        label: &str,
        reuse: Reuse,
    ) -> Result<PricedReply> {
        let mut outgoing = self.outgoing(role, request, label, reuse)?;
        // The key leaves out the share. The first reply serves every share that would not have
        // changed it, and each other share has a reply of its own.
        let share = outgoing.request.token_share;
        let first = self.stored_or_new(&outgoing).await?;
        if limit::suits_share(&first.completion, share, &outgoing.route.member.settings) {
            return Ok(first);
        }
        outgoing.key = hash::of(&(&outgoing.key, share));
        self.stored_or_new(&outgoing).await
    }

    /// `request` with its model's settings, its seed and its key.
    fn outgoing(
        &self,
        role: &str,
        mut request: Request,
        label: &str,
        reuse: Reuse,
    ) -> Result<Outgoing> {
        let route = self.choose_route(role, &request, label)?;
        let settings = &route.member.settings;
        request.temperature = request.temperature.or(settings.temperature);
        request.top_p = request.top_p.or(settings.top_p);
        let room_to_reason = settings.reasoning_tokens.unwrap_or(0);
        let limit = request.max_tokens.or(settings.max_tokens);
        request.max_tokens = limit.map(|limit| limit.saturating_add(room_to_reason));
        request.seed = hash::seed(self.seed, label);
        // The key leaves out the model's revision, which `pin_revision` fixes for the whole run.
        let key = hash::of(&(role, route.model_name(), &request));
        Ok(Outgoing {
            route,
            role: role.into(),
            label: label.into(),
            request,
            key,
            reuse,
        })
    }

    async fn stored_or_new(self: &Arc<Self>, outgoing: &Outgoing) -> Result<PricedReply> {
        let Outgoing { role, key, .. } = outgoing;
        let reply = {
            // A request leaves `in_flight` only after it is stored. Under this lock it is therefore
            // found in one place or the other, and is never sent twice.
            let mut in_flight = lock(&self.in_flight);
            if let Some(reply) = in_flight.get(key) {
                let model = outgoing.route.model_name();
                tracing::debug!(role, model, "request shares a reply that is in flight");
                reply.clone()
            } else if let Some(stored) = self.journal.get::<Exchange>(key)? {
                drop(in_flight);
                log_exchange(&stored, "stored", None);
                return PricedReply::of(key.clone(), stored);
            } else {
                let reply = self.spawn_request(outgoing.clone());
                in_flight.insert(key.clone(), reply.clone());
                reply
            }
        };
        reply.await
    }

    /// Picks the model of `role` that answers. In an ensemble the choice is weighted, and follows
    /// from the seed, the request and the label.
    fn choose_route(&self, role: &str, request: &Request, label: &str) -> Result<Arc<Route>> {
        let unset = || {
            Error::input(format!("the task has no `{role}` model")).hint(format!(
                "set `{role}` under `[models]`, or pass `--set models.{role}=MODEL`"
            ))
        };
        let routes = self.roles.get(role).ok_or_else(unset)?;
        if let [only] = routes.as_slice() {
            return Ok(only.clone());
        }
        let mut rng = hash::rng(self.seed, &hash::of(&(role, request, label)));
        let weight = |route: &Arc<Route>| route.member.settings.weight.unwrap_or(1.0);
        let chosen = routes.choose_weighted(&mut rng, weight);
        chosen.cloned().map_err(|_| unset())
    }

    /// Sends a request from a task of its own, so that a paid reply is stored even if every caller
    /// has gone by then.
    fn spawn_request(self: &Arc<Self>, outgoing: Outgoing) -> SharedReply {
        let gateway = self.clone();
        let task = tokio::spawn(async move {
            let result = gateway.reuse_or_send(&outgoing).await;
            if let Err(error) = &result
                && error.kind == ErrorKind::Outage
            {
                gateway.close(error.clone());
            }
            lock(&gateway.in_flight).remove(&outgoing.key);
            result
        });
        task.map(|joined| joined?).boxed().shared()
    }

    /// Refuses a model that has answered in this run and now has another revision. It stores
    /// nothing, and loads such a model if it is local.
    pub async fn check_revisions(&self) -> Result<()> {
        for role in self.spend().roles.keys() {
            for route in self.roles.get(role).into_iter().flatten() {
                let name = route.model_name();
                if let Some(model) = &route.member.model
                    && self.journal.get::<Revision>(name)?.is_some()
                {
                    self.pin_revision(name, &**model).await?;
                }
            }
        }
        Ok(())
    }

    /// Records the model's revision on first use, and refuses another one later.
    async fn pin_revision(&self, name: &str, model: &dyn Model) -> Result<()> {
        let started = Instant::now();
        let revision = model.revision().await?;
        *lock(&self.budget.loading) += started.elapsed();
        match self.journal.get::<Revision>(name)? {
            None => {
                let model = name.into();
                self.journal.put(name, &Revision { model, revision })
            }
            Some(pinned) if pinned.revision == revision => Ok(()),
            Some(pinned) => Err(Error::input(format!(
                "the model `{name}` is now at revision {revision}, and this run began with {}",
                pinned.revision
            ))
            .hint("restore that revision, or start a new run")),
        }
    }

    /// Counts an exchange that another process paid for, and stores it. If the journal already has
    /// a different reply under `key`, that reply is kept and the result is `false`.
    pub fn adopt(&self, key: &str, exchange: &Exchange) -> Result<bool> {
        log_exchange(exchange, "adopted", None);
        self.charge(key, exchange)?;
        if let Some(stored) = self.journal.get::<Exchange>(key)? {
            return Ok(stored.result == exchange.result);
        }
        self.put_exchange(key, exchange)?;
        self.learn_from(exchange)?;
        Ok(true)
    }

    /// Answers every request that has not started with `error`. Only the first error is kept.
    pub fn close(&self, error: Error) {
        let mut outage = lock(&self.outage);
        if outage.is_none() {
            tracing::info!(kind = ?error.kind, "the gateway is closed to new requests");
            *outage = Some(error);
        }
    }

    /// How often [`drain`](Self::drain) has been called.
    pub fn drains(&self) -> u64 {
        self.drains.load(Ordering::SeqCst)
    }

    /// Ends the work under way, and waits until every request in flight is stored.
    ///
    /// A guest whose caller has gone takes a moment to end. It can make no request from now on, so
    /// it cannot spend what was reserved for the test split.
    pub async fn drain(&self) {
        self.drains.fetch_add(1, Ordering::SeqCst);
        let in_flight: Vec<_> = lock(&self.in_flight).values().cloned().collect();
        futures::future::join_all(in_flight).await;
    }
}

/// Logs a request without its label or any text. Even the cause of a refusal is left out, because
/// a server may quote the prompt in it.
fn log_exchange(exchange: &Exchange, origin: &str, seconds: Option<f64>) {
    let Exchange { role, model, .. } = exchange;
    match &exchange.result {
        Ok(completion) => tracing::debug!(
            role,
            model,
            origin,
            input_tokens = completion.reply.usage.input_tokens,
            output_tokens = completion.reply.usage.output_tokens,
            seconds,
            "request answered"
        ),
        Err(_) => tracing::debug!(role, model, origin, seconds, "request refused"),
    }
}

/// A model's name without its base URL, which may change between resumes.
pub fn bare_name(name: &str) -> &str {
    let (bare, _base_url) = split_base_url(name);
    bare
}
