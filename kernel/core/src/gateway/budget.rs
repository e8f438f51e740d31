//! The gateway's accounts: what the run has spent, and whether it may start more work.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use super::Gateway;
use super::entries::{Charge, Clock, Exchange, SINGLETON};
use super::test_reserve::TestReserve;
use crate::service::journal::{Entry, Journal};
use crate::service::model::{Gate, ModelSettings, ModelSource, Prices};
use crate::spend::{Amount, Caps, Spend, Spent};
use crate::{Error, Result, lock};

/// Ends the key of the [`Charge`] for replies that a cap cut short, which are not stored.
const CUT_SUFFIX: &str = "/cut";

pub(super) struct Budget {
    pub caps: Caps,
    /// When this process took up the run.
    started: Instant,
    /// How long this process has waited for models to be downloaded and loaded.
    pub loading: Mutex<Duration>,
    /// Its `seconds` count only the time before `started`.
    spend: Mutex<Spend>,
    /// Where both are locked, this is locked before `spend`.
    pub holds: Mutex<Holds>,
    /// Held by the request that reserves next, so that small ones cannot starve a large one.
    pub queue: tokio::sync::Mutex<()>,
    /// Wakes that request when a reservation ends.
    pub released: Notify,
    /// Held while an [`Observed`](super::Observed) is brought up to date.
    pub observing: Mutex<()>,
}

/// The parts of the caps that are not spent, and yet not free.
#[derive(Default)]
pub(super) struct Holds {
    /// The worst cost of all that is in flight.
    pub reserved: Amount,
    pub reservations: usize,
    pub test: TestReserve,
    /// Set once a cap has stopped some work. No other work starts then, however cheap.
    pub stop: Option<Error>,
}

impl Holds {
    pub fn stop_with(&mut self, stop: Error) -> Error {
        if self.stop.is_none() {
            tracing::info!(cause = stop.cause, "a cap stops new requests");
        }
        self.stop.get_or_insert(stop).clone()
    }
}

impl Budget {
    /// A budget that goes on from what `journal` says was spent.
    pub fn new(caps: Caps, journal: &dyn Journal) -> Result<Self> {
        let holds = Holds {
            test: TestReserve::stored(journal)?,
            ..Holds::default()
        };
        Ok(Self {
            caps,
            started: Instant::now(),
            loading: Mutex::default(),
            spend: Mutex::new(stored_spend(journal)?),
            holds: Mutex::new(holds),
            queue: tokio::sync::Mutex::default(),
            released: Notify::new(),
            observing: Mutex::default(),
        })
    }

    pub fn paid(&self) -> Amount {
        Amount::paid(&lock(&self.spend).total())
    }

    fn seconds(&self) -> f64 {
        lock(&self.spend).seconds + self.started.elapsed().as_secs_f64()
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
    /// Fails unless new work may start: no outage has ended the run, and no cap has stopped it.
    pub fn admit(&self) -> Result<()> {
        if let Some(outage) = lock(&self.outage).clone() {
            return Err(outage);
        }
        let budget = &self.budget;
        if budget.caps == Caps::default() {
            return Ok(());
        }
        let mut holds = lock(&budget.holds);
        if let Some(stop) = &holds.stop {
            return Err(stop.clone());
        }
        let in_time = budget
            .caps
            .check_seconds(budget.seconds(), holds.test.seconds());
        // A resume may have lowered a cap to less than the run has spent.
        let admitted = in_time.and_then(|()| budget.caps.check(budget.paid()));
        admitted.map_err(|stop| holds.stop_with(stop))
    }

    pub fn caps(&self) -> Caps {
        self.budget.caps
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
        let spent = Spent::of(completion, exchange.prices);
        self.record_spent(key, exchange.role.clone(), spent)
    }

    /// Pays in advance for a trainer's work on the model of `role`, or fails if a cap has no room
    /// for it. Its tokens are known before it is sent, so even work that a kill loses is counted.
    pub async fn prepay(&self, role: &str, key: &str, mut spent: Spent) -> Result<()> {
        let prices = self.settings(role).first().and_then(|model| model.prices);
        spent.dollars = prices.map(|prices| spent.dollars_at(prices));
        let _reservation = self.reserve(|_| Amount::paid(&spent)).await?;
        self.record_spent(key, role.into(), spent)
    }

    /// Counts a reply to the request under `key` that a cap cut short.
    pub(super) fn charge_cut(&self, key: &str, role: &str, spent: Spent) -> Result<()> {
        self.record_spent(&format!("{key}{CUT_SUFFIX}"), role.into(), spent)
    }

    /// What was paid for replies that a cap cut short, by the key of their request.
    pub fn cut_charges(&self) -> Result<HashMap<String, Charge>> {
        let mut charges = HashMap::new();
        for key in self.journal.keys(Charge::KIND)? {
            if let Some(request_key) = key.strip_suffix(CUT_SUFFIX)
                && let Some(charge) = self.journal.get(&key)?
            {
                charges.insert(request_key.into(), charge);
            }
        }
        Ok(charges)
    }

    /// Counts the [`cut_charges`](Self::cut_charges) of another process.
    pub fn adopt_cut_charges(&self, charges: &HashMap<String, Charge>) -> Result<()> {
        for (key, charge) in charges {
            self.charge_cut(key, &charge.role, charge.spent)?;
        }
        Ok(())
    }

    /// Adds `spent` to the run's spend, and stores it. The cache records reused replies with this.
    pub(super) fn record_spent(&self, key: &str, role: String, mut spent: Spent) -> Result<()> {
        lock(&self.budget.spend)
            .roles
            .entry(role.clone())
            .or_default()
            .add(&spent);
        // An earlier charge means that this reply was paid for, lost in a crash or cut short, and
        // paid for again. Both payments count.
        if let Some(earlier) = self.journal.get::<Charge>(key)? {
            spent.add(&earlier.spent);
        }
        self.journal.put(key, &Charge { role, spent })
    }

    /// Prices what was spent while a model had no prices. Call it before any request. Stored
    /// replies stay as they are, because verdicts hold the usage that followed from them.
    pub fn price_earlier_spend(&self) -> Result<()> {
        let mut routes = self.roles.values().flatten();
        if routes.all(|route| route.member.settings.prices.is_none()) {
            return Ok(());
        }
        for key in self.journal.keys(Charge::KIND)? {
            if let Some(mut charge) = self.journal.get::<Charge>(&key)?
                && charge.spent.dollars.is_none()
                && let Some(prices) = self.present_prices(&key, &charge.role)?
            {
                let spent = &mut charge.spent;
                spent.dollars = Some(spent.dollars_at(prices));
                spent.reused.dollars = Some(spent.reused.as_paid().dollars_at(prices));
                self.journal.put(&key, &charge)?;
            }
        }
        lock(&self.budget.spend).roles = stored_spend(&*self.journal)?.roles;
        Ok(())
    }

    /// The prices that the model of the charge under `key` has now. Where no reply is stored to
    /// say which model of an ensemble that was, they are those of the dearest.
    fn present_prices(&self, key: &str, role: &str) -> Result<Option<Prices>> {
        let mut routes: Vec<_> = self.roles.get(role).into_iter().flatten().collect();
        if routes.len() > 1
            && let Some(exchange) = self.journal.get::<Exchange>(key)?
        {
            routes.retain(|route| route.model_name() == exchange.model);
        }
        let prices = routes
            .iter()
            .filter_map(|route| route.member.settings.prices);
        Ok(prices.max_by(|a, b| a.output.total_cmp(&b.output)))
    }

    /// What the run has spent until now, over every resume.
    pub fn spend(&self) -> Spend {
        let mut spend = lock(&self.budget.spend).clone();
        spend.seconds += self.budget.started.elapsed().as_secs_f64();
        spend
    }

    /// How long this process has waited for models to be downloaded and loaded.
    pub fn loading_time(&self) -> Duration {
        *lock(&self.budget.loading)
    }

    /// Stores the time taken so far, for a later resume.
    pub fn save_clock(&self) -> Result<()> {
        self.journal.put(SINGLETON, &Clock(self.budget.seconds()))
    }
}

impl Gate for Gateway {
    fn check(&self) -> Result<()> {
        self.admit()
    }
}
