//! The gateway's accounts: what the run has spent, and whether its caps allow another request.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use super::Gateway;
use super::entries::{Charge, Clock, Exchange, SINGLETON};
use crate::service::journal::Journal;
use crate::service::model::{ModelSettings, ModelSource};
use crate::spend::{Caps, Reserve, Spend, Spent};
use crate::{Error, Result, lock};

pub(super) struct Budget {
    caps: Caps,
    /// When this process took up the run.
    started: Instant,
    /// Its `seconds` count only the time before `started`.
    spend: Mutex<Spend>,
    reserve: Mutex<Reserve>,
    /// How many requests of each role await a reply.
    unanswered: Mutex<BTreeMap<String, u64>>,
    /// Every waiting request meets a cap at once, and the log needs only the first.
    has_logged_cap: AtomicBool,
}

impl Budget {
    /// A budget that goes on from what `journal` says was spent.
    pub fn new(caps: Caps, journal: &dyn Journal) -> Result<Self> {
        Ok(Self {
            caps,
            spend: Mutex::new(stored_spend(journal)?),
            started: Instant::now(),
            reserve: Mutex::default(),
            unanswered: Mutex::default(),
            has_logged_cap: AtomicBool::new(false),
        })
    }

    /// Counts one request of `role` as unanswered until the guard is dropped.
    pub fn count_unanswered<'a>(&'a self, role: &'a str) -> Unanswered<'a> {
        *lock(&self.unanswered).entry(role.into()).or_default() += 1;
        Unanswered { budget: self, role }
    }
}

/// A request whose cost is not known yet.
pub(super) struct Unanswered<'a> {
    budget: &'a Budget,
    role: &'a str,
}

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        if let Some(count) = lock(&self.budget.unanswered).get_mut(self.role) {
            *count -= 1;
        }
    }
}

/// What the run in `journal` has spent.
pub fn stored_spend(journal: &dyn Journal) -> Result<Spend> {
    let mut spend = Spend::default();
    if let Some(Clock(seconds)) = journal.get(SINGLETON)? {
        spend.seconds = seconds;
    }
    for charge in journal.all::<Charge>()? {
        let Charge { role, spent } = charge?;
        spend.roles.entry(role).or_default().add(&spent);
    }
    Ok(spend)
}

impl Gateway {
    /// Fails unless new work may start: no outage has ended the run, and no cap is reached. Each
    /// unanswered request is taken to cost the mean of its role's earlier ones.
    pub fn admit(&self) -> Result<()> {
        if let Some(outage) = lock(&self.outage).clone() {
            return Err(outage);
        }
        let budget = &self.budget;
        if budget.caps == Caps::default() {
            return Ok(());
        }
        let reserve = *lock(&budget.reserve);
        let mut expected = self.spend();
        for (role, &count) in lock(&budget.unanswered).iter() {
            if let Some(spent) = expected.roles.get_mut(role) {
                spent.add_expected(count);
            }
        }
        let admitted = budget.caps.admit(&expected, reserve);
        if let Err(error) = &admitted
            && !budget.has_logged_cap.swap(true, Ordering::Relaxed)
        {
            tracing::info!(cause = error.cause, "a cap stops new requests");
        }
        admitted
    }

    /// Refuses a remote model that a cap on dollars cannot meter.
    pub fn check_price(&self, role: &str, settings: &ModelSettings) -> Result<()> {
        if self.budget.caps.dollars.is_none() || settings.prices.is_some() {
            return Ok(());
        }
        let is_remote = ModelSource::parse(&settings.name).is_ok_and(|source| !source.is_local());
        if is_remote {
            let cause = format!("`caps.dollars` is set, but `models.{role}` has no prices");
            return Err(Error::input(cause).hint(
                "give it `prices = { input = 0.5, output = 2.0 }`, in dollars for a million \
                 tokens; 0 if free",
            ));
        }
        Ok(())
    }

    /// Adds the cost of `exchange` to the run's spend, and stores it. A refusal costs nothing.
    pub(super) fn charge(&self, key: &str, exchange: &Exchange) -> Result<()> {
        let Ok(completion) = &exchange.result else {
            return Ok(());
        };
        let spent = Spent::of(completion.reply.usage, exchange.prices);
        self.record_spent(key, exchange.role.clone(), spent)
    }

    /// Adds `spent` to the run's spend, and stores it. The cache records reused replies with this.
    pub(super) fn record_spent(&self, key: &str, role: String, mut spent: Spent) -> Result<()> {
        lock(&self.budget.spend)
            .roles
            .entry(role.clone())
            .or_default()
            .add(&spent);
        // An earlier charge means that this reply was paid for, lost in a crash, and paid for
        // again. Both payments count.
        if let Some(earlier) = self.journal.get::<Charge>(key)? {
            spent.add(&earlier.spent);
        }
        self.journal.put(key, &Charge { role, spent })
    }

    /// Sets aside `times` the spend so far, which the search may then not use. The amount is
    /// measured once in a run; a resumed run reads it from the journal.
    pub fn reserve(&self, times: f64) -> Result<()> {
        let reserve = match self.journal.get::<Reserve>(SINGLETON)? {
            Some(stored) => stored,
            None => {
                let spend = self.spend();
                // The cache may lack the test split, so reused replies count at their full cost.
                let total = spend.total().without_cache();
                Reserve {
                    dollars: times * total.dollars.unwrap_or(0.0),
                    tokens: times * total.tokens() as f64,
                    seconds: times * spend.seconds,
                }
            }
        };
        *lock(&self.budget.reserve) = reserve;
        self.journal.put(SINGLETON, &reserve)
    }

    /// Lets the rest of each cap be spent.
    pub fn release_reserve(&self) {
        *lock(&self.budget.reserve) = Reserve::default();
        self.budget.has_logged_cap.store(false, Ordering::Relaxed);
    }

    /// What the run has spent until now, over every resume.
    pub fn spend(&self) -> Spend {
        let mut spend = lock(&self.budget.spend).clone();
        spend.seconds += self.budget.started.elapsed().as_secs_f64();
        spend
    }

    /// Stores the time taken so far, for a later resume.
    pub fn save_clock(&self) -> Result<()> {
        self.journal.put(SINGLETON, &Clock(self.spend().seconds))
    }
}
