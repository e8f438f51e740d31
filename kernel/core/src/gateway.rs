//! The one way to a model: by role, through the journal, under the caps.
//!
//! A reply is stored before it is returned, a stored reply is never paid for again, and identical
//! requests in flight share one reply.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use rand::seq::IndexedRandom;
use serde::{Deserialize, Serialize};
use tokio::sync::{OnceCell, Semaphore};

use crate::service::journal::{Entry, Journal};
use crate::service::model::{Completion, Model, ModelSettings, ModelSource, Prices, Request};
use crate::spend::{Caps, Reserve, Spend, Spent};
use crate::{Error, ErrorKind, Result, hash, lock};

/// One model of a role.
pub struct Member {
    pub settings: ModelSettings,
    /// Unset in a replay, where only stored replies answer.
    pub model: Option<Arc<dyn Model>>,
}

/// A stored request and what came of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Exchange {
    pub role: String,
    pub model: String,
    /// What the request was for: an item's hash, or a step of the search.
    #[serde(default)]
    pub label: String,
    pub request: Request,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prices: Option<Prices>,
    /// The error is a refusal of this one request. Outages are not stored.
    pub result: Result<Completion>,
}

impl Entry for Exchange {
    const KIND: &'static str = "exchange";
}

/// The cost of the exchange with the same key. It is stored first, so nothing paid goes uncounted.
#[derive(Serialize, Deserialize)]
struct Charge {
    role: String,
    spent: Spent,
}

impl Entry for Charge {
    const KIND: &'static str = "charge";
}

/// The revision of the model whose name is the key, from its first use.
#[derive(Serialize, Deserialize)]
pub struct Revision {
    pub model: String,
    pub revision: String,
}

impl Entry for Revision {
    const KIND: &'static str = "revision";
}

/// The seconds that the run has taken.
#[derive(Serialize, Deserialize)]
struct Clock(f64);

impl Entry for Clock {
    const KIND: &'static str = "clock";
}

/// The most requests in flight to one model, where its settings give no `concurrency`.
pub const CONCURRENCY: usize = 256;

struct Seat {
    member: Member,
    turns: Semaphore,
    pinned: OnceCell<()>,
}

type InFlight = Shared<BoxFuture<'static, Result<Completion>>>;

pub struct Gateway {
    roles: BTreeMap<String, Vec<Arc<Seat>>>,
    journal: Arc<dyn Journal>,
    seed: u64,
    caps: Caps,
    started: Instant,
    /// Its `seconds` are those before `started`.
    spend: Mutex<Spend>,
    reserve: Mutex<Reserve>,
    /// The outage that ended the run. No request starts after it.
    outage: Mutex<Option<Error>>,
    in_flight: Mutex<HashMap<String, InFlight>>,
    /// How many requests of each role await a reply.
    sent: Mutex<BTreeMap<String, u64>>,
}

/// Counts one request in [`Gateway::sent`] for as long as it lives.
struct Sent<'a>(&'a Gateway, String);

impl<'a> Sent<'a> {
    fn count(gateway: &'a Gateway, role: &str) -> Self {
        *lock(&gateway.sent).entry(role.into()).or_default() += 1;
        Self(gateway, role.into())
    }
}

impl Drop for Sent<'_> {
    fn drop(&mut self) {
        lock(&self.0.sent)
            .entry(std::mem::take(&mut self.1))
            .and_modify(|count| *count -= 1);
    }
}

/// What the run in `journal` has spent.
pub fn stored_spend(journal: &dyn Journal) -> Result<Spend> {
    let mut spend = Spend {
        seconds: journal.get::<Clock>("")?.map_or(0.0, |clock| clock.0),
        ..Spend::default()
    };
    for charge in journal.all::<Charge>()? {
        let Charge { role, spent } = charge?;
        spend.roles.entry(role).or_default().add(&spent);
    }
    Ok(spend)
}

impl Gateway {
    pub fn new(
        roles: BTreeMap<String, Vec<Member>>,
        journal: Arc<dyn Journal>,
        seed: u64,
        caps: Caps,
    ) -> Result<Arc<Self>> {
        let seat = |member: Member| {
            let turns = member
                .settings
                .concurrency
                .unwrap_or(CONCURRENCY)
                .clamp(1, Semaphore::MAX_PERMITS);
            Arc::new(Seat {
                member,
                turns: Semaphore::new(turns),
                pinned: OnceCell::new(),
            })
        };
        Ok(Arc::new(Self {
            roles: roles
                .into_iter()
                .map(|(role, members)| (role, members.into_iter().map(seat).collect()))
                .collect(),
            spend: Mutex::new(stored_spend(&*journal)?),
            journal,
            seed,
            caps,
            started: Instant::now(),
            reserve: Mutex::default(),
            outage: Mutex::default(),
            in_flight: Mutex::default(),
            sent: Mutex::default(),
        }))
    }

    /// The settings of each model of `role`. A role that the task leaves unset has none.
    pub fn settings(&self, role: &str) -> Vec<&ModelSettings> {
        self.roles
            .get(role)
            .into_iter()
            .flatten()
            .map(|seat| &seat.member.settings)
            .collect()
    }

    /// One reply from `role`. `label` tells apart requests that are alike but must be sampled
    /// separately; the same request under the same label always has the same reply.
    pub async fn chat(
        self: &Arc<Self>,
        role: &str,
        request: Request,
        label: &str,
    ) -> Result<Completion> {
        self.exchange(role, request, label)
            .await
            .map(|(_, completion)| completion)
    }

    /// Like [`chat`](Self::chat), and also gives the key of the stored [`Exchange`].
    pub async fn exchange(
        self: &Arc<Self>,
        role: &str,
        mut request: Request,
        label: &str,
    ) -> Result<(String, Completion)> {
        let seat = self.choose(role, &request, label)?;
        let settings = &seat.member.settings;
        request.temperature = request.temperature.or(settings.temperature);
        request.top_p = request.top_p.or(settings.top_p);
        request.max_tokens = request.max_tokens.or(settings.max_tokens);
        request.seed = hash::seed(self.seed, label);
        // The revision needs no place in the key: `pin` holds it fixed for the whole journal.
        let key = hash::of(&(role, bare_name(&settings.name), &request));

        let reply = {
            let mut in_flight = lock(&self.in_flight);
            if let Some(reply) = in_flight.get(&key) {
                reply.clone()
            } else if let Some(stored) = self.journal.get::<Exchange>(&key)? {
                return Ok((key, stored.result?));
            } else {
                // A task of its own stores a paid reply even when its caller has gone.
                let (this, role, label, own_key) =
                    (self.clone(), role.to_owned(), label.to_owned(), key.clone());
                let task = tokio::spawn(async move {
                    let result = this.fetch(&seat, role, label, request, &own_key).await;
                    if let Some(error) = result
                        .as_ref()
                        .err()
                        .filter(|e| e.kind == ErrorKind::Outage)
                    {
                        this.close(error.clone());
                    }
                    lock(&this.in_flight).remove(&own_key);
                    result
                });
                let reply = task.map(|joined| joined?).boxed().shared();
                in_flight.insert(key.clone(), reply.clone());
                reply
            }
        };
        Ok((key, reply.await?))
    }

    fn choose(&self, role: &str, request: &Request, label: &str) -> Result<Arc<Seat>> {
        let unset = || {
            Error::input(format!("the task has no `{role}` model")).hint(format!(
                "set `{role}` under `[models]`, or pass `--set models.{role}=MODEL`"
            ))
        };
        match self.roles.get(role).ok_or_else(unset)?.as_slice() {
            [only] => Ok(only.clone()),
            seats => {
                let mut rng = hash::rng(self.seed, &hash::of(&(role, request, label)));
                seats
                    .choose_weighted(&mut rng, |seat| seat.member.settings.weight.unwrap_or(1.0))
                    .cloned()
                    .map_err(|_| unset())
            }
        }
    }

    async fn fetch(
        &self,
        seat: &Seat,
        role: String,
        label: String,
        request: Request,
        key: &str,
    ) -> Result<Completion> {
        let Member { settings, model } = &seat.member;
        let model = model
            .as_ref()
            .ok_or_else(|| Error::stopped(format!("the journal lacks a reply of the {role}")))?;
        let _turn = seat.turns.acquire().await;
        self.check_price(&role, settings)?;
        let _sent = Sent::count(self, &role);
        self.admit()?;
        let name = bare_name(&settings.name);
        seat.pinned
            .get_or_try_init(|| self.pin(name, &**model))
            .await?;

        let result = match model.chat(request.clone()).await {
            Err(error) if error.kind != ErrorKind::Refused => return Err(error),
            result => result,
        };
        let exchange = Exchange {
            role,
            model: name.into(),
            label,
            request,
            prices: settings.prices,
            result,
        };
        self.charge(key, &exchange)?;
        self.journal.put(key, &exchange)?;
        exchange.result
    }

    /// Refuses a remote model that a cap on dollars cannot meter.
    pub fn check_price(&self, role: &str, settings: &ModelSettings) -> Result<()> {
        let is_remote =
            || ModelSource::parse(&settings.name).is_ok_and(|source| !source.is_local());
        if self.caps.dollars.is_some() && settings.prices.is_none() && is_remote() {
            return Err(Error::input(format!("`caps.dollars` is set, but `models.{role}` has no prices"))
                .hint("give it `prices = { input = 0.5, output = 2.0 }`, in dollars for a million tokens; 0 if free"));
        }
        Ok(())
    }

    /// Counts an exchange that another process paid for, and stores it. Where the journal has
    /// another reply under `key`, that one stands and the answer is `false`.
    pub fn adopt(&self, key: &str, exchange: &Exchange) -> Result<bool> {
        self.charge(key, exchange)?;
        match self.journal.get::<Exchange>(key)? {
            Some(stored) => Ok(stored.result == exchange.result),
            None => self.journal.put(key, exchange).map(|()| true),
        }
    }

    fn charge(&self, key: &str, exchange: &Exchange) -> Result<()> {
        let Exchange {
            role,
            prices,
            result: Ok(completion),
            ..
        } = exchange
        else {
            return Ok(());
        };
        let mut spent = Spent::of(completion.reply.usage, *prices);
        lock(&self.spend)
            .roles
            .entry(role.clone())
            .or_default()
            .add(&spent);
        // A reply that was paid for and then lost is paid for again.
        self.journal
            .get::<Charge>(key)?
            .inspect(|earlier| spent.add(&earlier.spent));
        self.journal.put(
            key,
            &Charge {
                role: role.clone(),
                spent,
            },
        )
    }

    /// Records the model's revision on first use, and refuses another one later.
    async fn pin(&self, name: &str, model: &dyn Model) -> Result<()> {
        let revision = model.revision().await?;
        match self.journal.get::<Revision>(name)? {
            None => self.journal.put(
                name,
                &Revision {
                    model: name.into(),
                    revision,
                },
            ),
            Some(pinned) if pinned.revision == revision => Ok(()),
            Some(pinned) => Err(Error::input(format!(
                "the model `{name}` is now at revision {revision}, and this run began with {}",
                pinned.revision
            ))
            .hint("restore that revision, or start a new run")),
        }
    }

    /// Whether new work may start: no outage has ended the run, and no cap is reached when each
    /// unanswered request costs what its role's others have.
    pub fn admit(&self) -> Result<()> {
        if let Some(outage) = lock(&self.outage).clone() {
            return Err(outage);
        }
        if self.caps == Caps::default() {
            return Ok(());
        }
        let reserve = *lock(&self.reserve);
        let mut spend = self.spend();
        for (role, count) in lock(&self.sent).iter() {
            spend
                .roles
                .entry(role.clone())
                .and_modify(|spent| spent.expect(*count));
        }
        self.caps.admit(&spend, reserve)
    }

    /// Answers every request that has not started with `error`.
    pub fn close(&self, error: Error) {
        lock(&self.outage).get_or_insert(error);
    }

    /// Waits until every request in flight is stored.
    pub async fn drain(&self) {
        let in_flight: Vec<_> = lock(&self.in_flight).values().cloned().collect();
        futures::future::join_all(in_flight).await;
    }

    /// Keeps `times` the spend so far out of the search's reach. Only the first call in a run
    /// measures; a resumed run keeps that measure.
    pub fn reserve(&self, times: f64) -> Result<()> {
        let reserve = self.journal.get::<Reserve>("")?.unwrap_or_else(|| {
            let spend = self.spend();
            let total = spend.total();
            Reserve {
                dollars: times * total.dollars.unwrap_or(0.0),
                tokens: times * total.tokens() as f64,
                seconds: times * spend.seconds,
            }
        });
        *lock(&self.reserve) = reserve;
        self.journal.put("", &reserve)
    }

    /// Lets the rest of each cap be spent.
    pub fn release_reserve(&self) {
        *lock(&self.reserve) = Reserve::default();
    }

    pub fn spend(&self) -> Spend {
        let mut spend = lock(&self.spend).clone();
        spend.seconds += self.started.elapsed().as_secs_f64();
        spend
    }

    /// Stores the time taken so far, for a later resume.
    pub fn save_clock(&self) -> Result<()> {
        self.journal.put("", &Clock(self.spend().seconds))
    }
}

/// A model's name without its base URL, which may change between resumes.
pub fn bare_name(name: &str) -> &str {
    name.find("@http://")
        .or_else(|| name.find("@https://"))
        .map_or(name, |at| &name[..at])
}
