//! Decides which guests may have memory, and which must wait.
//!
//! It is told the time and reads nothing itself, so it can be tested exactly.
//!
//! A guest that waits keeps what it has, so all could come to wait for one another: that is a
//! stall. One guest is then allowed to overdraw the budget, and so is each solver or tool that it
//! needs. So the budget is passed by about what one item's guests hold.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// A guest that holds no more than this is small. Most harnesses are.
const SMALL_BYTES: u64 = 16 << 20;
/// When memory is short, a large guest is given this much beyond what it asks for. A few guests
/// then finish, where otherwise all would get halfway.
const LOT_BYTES: u64 = 256 << 20;
/// How long nothing must have happened before it is a stall. A guest that has just been answered
/// needs a moment to be seen running.
pub const STALL: Duration = Duration::from_millis(50);
/// The same, when an overdrawn guest is in a tool that has asked for nothing. That tool probably
/// works outside any sandbox, and will answer in time.
const DOUBTFUL_STALL: Duration = Duration::from_secs(5);

/// What all guests may have together.
#[derive(Clone, Copy)]
pub struct Capacity {
    pub memory: u64,
    /// Each of them holds some of coevo's descriptors.
    pub native_guests: usize,
}

/// What is known of a guest before it starts.
#[derive(Clone, Copy, Default)]
pub struct Profile {
    /// The most bytes that it can come to need.
    pub max_memory: u64,
    pub is_native: bool,
    /// Whether it is a solver or a tool, for which another guest waits.
    pub is_nested: bool,
}

/// What a guest waits for in a host call.
#[derive(Clone, Copy, PartialEq)]
pub enum Awaited {
    /// A reply, which comes whatever other guests do.
    Model,
    /// A solver or a tool, which may itself have to wait for memory.
    Nested,
    /// Its next request, which may never come.
    Work,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Want {
    /// To hold this many bytes in all.
    Memory(u64),
    /// That no other guest runs.
    Solitude,
}

#[derive(Clone, Copy)]
struct Request {
    want: Want,
    /// Later requests have higher numbers.
    number: u64,
}

#[derive(Default)]
struct Account {
    profile: Profile,
    /// The most bytes that the guest has used.
    used: u64,
    /// The bytes that are set aside for it. A guest that has not started holds none.
    held: u64,
    awaited: Option<Awaited>,
    request: Option<Request>,
    /// Whether it may grow whatever the others hold.
    is_overdrawn: bool,
    is_alone: bool,
}

/// The order in which the guests of a stall go on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Priority {
    UnderWay,
    NestedAlone,
    NotStarted,
    Alone,
}

impl Account {
    /// Whether the guest will get further with no help from another.
    fn makes_progress(&self) -> bool {
        self.request.is_none() && matches!(self.awaited, None | Some(Awaited::Model))
    }

    /// The guest's place in a stall, if it has asked for anything.
    fn priority(&self) -> Option<Priority> {
        let is_nested = self.profile.is_nested;
        Some(match self.request?.want {
            Want::Memory(_) if is_nested || self.held > 0 => Priority::UnderWay,
            Want::Memory(_) => Priority::NotStarted,
            Want::Solitude if is_nested => Priority::NestedAlone,
            Want::Solitude => Priority::Alone,
        })
    }
}

/// What all guests hold.
#[derive(Default)]
struct Totals {
    memory: u64,
    /// The part of `memory` that small guests hold.
    small_memory: u64,
    native_guests: usize,
    is_one_alone: bool,
}

/// Names a guest. Older guests have lower numbers.
pub type Id = u64;

pub struct Ledger {
    capacity: Capacity,
    accounts: BTreeMap<Id, Account>,
    /// The latest number that was given to a guest or a request.
    last_number: u64,
    /// What `last_number` was when a guest was last allowed to overdraw.
    last_overdraft: u64,
    last_change: Instant,
}

impl Ledger {
    pub fn new(capacity: Capacity, now: Instant) -> Self {
        Self {
            capacity,
            accounts: BTreeMap::new(),
            last_number: 0,
            last_overdraft: 0,
            last_change: now,
        }
    }

    pub fn join(&mut self, profile: Profile) -> Id {
        self.last_number += 1;
        self.account(self.last_number).profile = profile;
        self.last_number
    }

    pub fn leave(&mut self, id: Id) {
        self.accounts.remove(&id);
    }

    fn account(&mut self, id: Id) -> &mut Account {
        self.accounts.entry(id).or_default()
    }

    /// Notes that the guest uses `bytes` in all, if it can have them now.
    pub fn try_use(&mut self, id: Id, bytes: u64) -> bool {
        if bytes > self.account(id).held {
            match self.offer(&self.accounts[&id], bytes, &self.totals()) {
                Some(offered) => self.account(id).held = offered,
                None if self.accounts.len() == 1 => self.overdraw(id, Want::Memory(bytes)),
                None => return false,
            }
        }
        let account = self.account(id);
        account.used = account.used.max(bytes);
        true
    }

    /// Makes the guest wait for `want`, unless it has that already.
    pub fn request(&mut self, id: Id, want: Want) {
        let account = self.account(id);
        let has_it = match want {
            Want::Memory(bytes) => bytes <= account.held,
            Want::Solitude => account.is_alone,
        };
        if !has_it {
            self.enqueue(id, want);
        }
    }

    /// Notes that the guest took `bytes` without asking, and makes it wait until there is room.
    pub fn overran(&mut self, id: Id, bytes: u64) {
        let account = self.account(id);
        account.used = bytes;
        account.held = bytes;
        self.enqueue(id, Want::Memory(bytes));
    }

    fn enqueue(&mut self, id: Id, want: Want) {
        self.last_number += 1;
        let number = self.last_number;
        self.account(id).request = Some(Request { want, number });
    }

    /// Takes back all that the guest holds, and gives the most bytes that it used.
    pub fn release(&mut self, id: Id) -> u64 {
        let account = self.account(id);
        account.held = 0;
        account.request = None;
        account.is_overdrawn = account.is_alone;
        std::mem::take(&mut account.used)
    }

    /// Notes that the guest is in a host call. It keeps only the memory that it uses.
    pub fn begin_call(&mut self, id: Id, awaited: Awaited) {
        let account = self.account(id);
        account.awaited = Some(awaited);
        account.held = account.held.min(account.used);
        if awaited == Awaited::Work {
            account.is_alone = false;
        }
    }

    pub fn end_call(&mut self, id: Id) {
        self.account(id).awaited = None;
    }

    pub fn is_waiting(&self, id: Id) -> bool {
        let account = self.accounts.get(&id);
        account.is_some_and(|account| account.request.is_some())
    }

    /// Whether a live native guest waits for a solver or a tool.
    pub fn has_native_caller(&self) -> bool {
        self.accounts.values().any(|account| {
            let is_live = account.profile.is_native && account.held > 0;
            is_live && account.awaited == Some(Awaited::Nested)
        })
    }

    /// Grants each request that now fits, the oldest guest's first. It is called after every
    /// change, and says whether it granted any.
    pub fn settle(&mut self, now: Instant) -> bool {
        self.last_change = now;
        let mut granted_any = false;
        while let Some((id, offered)) = self.first_that_fits() {
            let account = self.account(id);
            account.held = offered;
            account.request = None;
            granted_any = true;
        }
        granted_any
    }

    /// The oldest guest whose request fits, and the bytes that it is to hold.
    fn first_that_fits(&self) -> Option<(Id, u64)> {
        let totals = self.totals();
        self.accounts.iter().find_map(|(&id, account)| {
            let Want::Memory(bytes) = account.request?.want else {
                return None;
            };
            Some((id, self.offer(account, bytes, &totals)?))
        })
    }

    fn totals(&self) -> Totals {
        let mut totals = Totals::default();
        for account in self.accounts.values() {
            totals.memory = totals.memory.saturating_add(account.held);
            if account.held <= SMALL_BYTES {
                totals.small_memory += account.held;
            }
            if account.profile.is_native && account.held > 0 {
                totals.native_guests += 1;
            }
            totals.is_one_alone |= account.is_alone;
        }
        totals
    }

    /// How much to set aside for a guest that wants `bytes` in all, if there is room.
    fn offer(&self, account: &Account, bytes: u64, totals: &Totals) -> Option<u64> {
        if account.is_overdrawn {
            return Some(bytes);
        }
        if account.held == 0 && !self.may_start(account.profile, totals) {
            return None;
        }
        let budget = self.capacity.memory;
        // The last eighth is kept for solvers and tools, so that their callers can finish.
        let ceiling = if account.profile.is_nested {
            budget
        } else {
            budget / 8 * 7
        };
        let total_with = |held: u64| (totals.memory - account.held).saturating_add(held);
        let is_plentiful = total_with(bytes) <= budget / 2;
        let offered = if is_plentiful || bytes <= SMALL_BYTES {
            bytes
        } else {
            let with_lot = bytes.saturating_add(LOT_BYTES.min(budget / 8));
            with_lot.min(account.profile.max_memory).max(bytes)
        };
        (total_with(offered) <= ceiling).then_some(offered)
    }

    fn may_start(&self, profile: Profile, totals: &Totals) -> bool {
        let places = self.capacity.native_guests;
        if profile.is_nested {
            return !profile.is_native || totals.native_guests < places;
        }
        // A quarter of the places is kept for solvers and tools.
        let has_place = !profile.is_native || totals.native_guests < places - places / 4;
        // Small guests must leave room for some lots, or none of them could ever grow.
        let is_crowded = totals.small_memory > self.capacity.memory / 8 * 5;
        has_place && !is_crowded && !totals.is_one_alone
    }

    /// Lets one guest go on if none can, and says whether it did.
    pub fn break_stall(&mut self, now: Instant) -> bool {
        let quiet = now.saturating_duration_since(self.last_change);
        if quiet < STALL || self.accounts.values().any(Account::makes_progress) {
            return false;
        }
        let Some(id) = self.next_in_stall(quiet) else {
            return false;
        };
        if let Some(request) = self.account(id).request.take() {
            self.overdraw(id, request.want);
        }
        true
    }

    fn next_in_stall(&self, quiet: Duration) -> Option<Id> {
        let priority = self.accounts.values().filter_map(Account::priority).min()?;
        let waiting = || {
            let accounts = self.accounts.iter();
            accounts.filter(move |(_, account)| account.priority() == Some(priority))
        };
        let overdrawn = || self.accounts.values().filter(|it| it.is_overdrawn);

        // Since the last overdraft, only the guests of that one item have run. So the latest
        // request is theirs, and granting it lets the item finish.
        let number = |account: &Account| account.request.map_or(0, |request| request.number);
        let (&latest, account) = waiting().max_by_key(|(_, account)| number(account))?;
        if overdrawn().next().is_some() && number(account) > self.last_overdraft {
            return Some(latest);
        }
        let may_be_answered = overdrawn().any(|account| account.awaited == Some(Awaited::Nested));
        if may_be_answered && quiet < DOUBTFUL_STALL {
            return None;
        }
        let oldest_nested = waiting().find(|(_, account)| account.profile.is_nested);
        let (&id, _) = oldest_nested.or_else(|| waiting().next())?;
        Some(id)
    }

    fn overdraw(&mut self, id: Id, want: Want) {
        self.last_overdraft = self.last_number;
        let account = self.account(id);
        account.is_overdrawn = true;
        match want {
            Want::Memory(bytes) => account.held = bytes,
            Want::Solitude => account.is_alone = true,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;
    const HARNESS: Profile = Profile {
        max_memory: 256 * MIB,
        is_native: false,
        is_nested: false,
    };
    const NESTED: Profile = Profile {
        is_nested: true,
        ..HARNESS
    };

    /// A ledger, and a clock that moves only when it is told to.
    struct Bench {
        ledger: Ledger,
        now: Instant,
    }

    impl Bench {
        fn new(mebibytes: u64) -> Self {
            let capacity = Capacity {
                memory: mebibytes * MIB,
                native_guests: 16,
            };
            let now = Instant::now();
            Self {
                ledger: Ledger::new(capacity, now),
                now,
            }
        }

        fn start(&mut self, profile: Profile, mebibytes: u64) -> Id {
            let id = self.ledger.join(profile);
            self.grow(id, mebibytes);
            id
        }

        fn grow(&mut self, id: Id, mebibytes: u64) {
            if !self.ledger.try_use(id, mebibytes * MIB) {
                self.ledger.request(id, Want::Memory(mebibytes * MIB));
            }
            self.ledger.settle(self.now);
        }

        fn call(&mut self, id: Id, awaited: Awaited) {
            self.ledger.begin_call(id, awaited);
            self.ledger.settle(self.now);
        }

        fn end(&mut self, id: Id) {
            self.ledger.leave(id);
            self.ledger.settle(self.now);
        }

        /// Whether a guest is allowed to overdraw once `time` has passed.
        fn overdraws_after(&mut self, time: Duration) -> bool {
            self.now += time;
            self.ledger.break_stall(self.now)
        }

        fn running(&self, ids: &[Id]) -> usize {
            ids.iter()
                .filter(|&&id| !self.ledger.is_waiting(id))
                .count()
        }
    }

    #[test]
    fn hundreds_of_small_guests_fit_and_leave_room_for_a_large_one() {
        let mut bench = Bench::new(2800);
        let ids: Vec<_> = (0..1000).map(|_| bench.start(HARNESS, 4)).collect();
        assert!((400..500).contains(&bench.running(&ids)));
        assert!(bench.ledger.try_use(ids[0], 256 * MIB));
    }

    #[test]
    fn guests_that_grow_in_step_finish_within_the_budget() {
        let mut bench = Bench::new(2800);
        let mut sizes: BTreeMap<_, _> = (0..64).map(|_| (bench.start(HARNESS, 4), 4)).collect();
        while !sizes.is_empty() {
            let ids: Vec<_> = sizes.keys().copied().collect();
            assert!(bench.running(&ids) >= ids.len().min(2));
            for id in ids {
                if bench.ledger.is_waiting(id) {
                    continue;
                }
                let size = sizes[&id] + 4;
                if size > 256 {
                    sizes.remove(&id);
                    bench.end(id);
                } else {
                    sizes.insert(id, size);
                    bench.grow(id, size);
                }
                assert!(bench.ledger.totals().memory <= 2800 * MIB);
            }
        }
    }

    #[test]
    fn a_guest_that_waits_for_a_model_is_no_stall() {
        let mut bench = Bench::new(300);
        let first = bench.start(HARNESS, 250);
        let second = bench.start(HARNESS, 250);
        bench.call(first, Awaited::Model);
        assert!(!bench.overdraws_after(Duration::from_secs(3600)));
        bench.end(first);
        assert!(!bench.ledger.is_waiting(second));
    }

    #[test]
    fn only_one_items_guests_overdraw() {
        let mut bench = Bench::new(100);
        let harnesses = [(); 3].map(|()| bench.start(HARNESS, 4));
        let tools = harnesses.map(|harness| {
            bench.call(harness, Awaited::Nested);
            bench.start(NESTED, 200)
        });
        assert!(bench.overdraws_after(STALL));
        assert!(!bench.ledger.is_waiting(tools[0]));

        // The tool answers and stays, and its harness grows too.
        bench.call(tools[0], Awaited::Work);
        bench.ledger.end_call(harnesses[0]);
        bench.grow(harnesses[0], 200);
        assert!(bench.overdraws_after(STALL));
        assert!(!bench.ledger.is_waiting(harnesses[0]));
        assert_eq!(bench.running(&tools), 1);

        // It calls a tool that needs no sandbox, or that waits behind another item's.
        bench.call(harnesses[0], Awaited::Nested);
        assert!(!bench.overdraws_after(STALL));
        assert!(bench.overdraws_after(DOUBTFUL_STALL));
    }

    #[test]
    fn native_harnesses_leave_places_for_their_solvers() {
        let native = |profile| Profile {
            is_native: true,
            ..profile
        };
        let mut bench = Bench::new(2800);
        let harnesses = [(); 20].map(|()| bench.start(native(HARNESS), 4));
        let solvers = [(); 12].map(|()| bench.start(native(NESTED), 4));
        assert_eq!(bench.running(&harnesses), 12);
        assert_eq!(bench.running(&solvers), 4);
    }

    #[test]
    fn a_guest_is_alone_once_the_others_have_ended_and_until_it_ends() {
        let mut bench = Bench::new(2800);
        let neighbour = bench.start(HARNESS, 4);
        let guest = bench.ledger.join(HARNESS);
        bench.ledger.request(guest, Want::Solitude);
        assert!(!bench.overdraws_after(STALL));
        bench.end(neighbour);
        assert!(bench.overdraws_after(STALL));

        let solver = bench.start(NESTED, 4);
        let newcomer = bench.start(HARNESS, 4);
        assert!(!bench.ledger.is_waiting(solver));
        assert!(bench.ledger.is_waiting(newcomer));
        bench.end(guest);
        assert!(!bench.ledger.is_waiting(newcomer));
    }
}
