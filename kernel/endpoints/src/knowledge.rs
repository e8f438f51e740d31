//! What a server has shown so far about each kind of request: what it needs, and when it worked.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Instant;

use coevo_core::lock;
use coevo_core::service::model::Request;

use crate::kind::Kind;
use crate::quirks::{Quirk, Quirks};

#[derive(Default)]
pub struct Knowledge(Mutex<BTreeMap<Kind, Known>>);

#[derive(Default)]
struct Known {
    /// The workarounds with which a request succeeded. One that failed proves nothing, so a guest's
    /// bad request cannot change what others send.
    quirks: Quirks,
    last_reply: Option<Instant>,
    /// The shortest request that got a reply, which is the cheapest to repeat.
    shortest: Option<Answered>,
}

struct Answered {
    request: Request,
    input_tokens: u64,
}

impl Knowledge {
    /// The workarounds that requests of `kind` need, each with the plainest kind that needed it.
    pub fn quirks(&self, kind: Kind) -> BTreeMap<Quirk, Kind> {
        let mut all = BTreeMap::new();
        for (&other, known) in lock(&self.0).iter() {
            for &quirk in known.quirks.iter().filter(|_| kind.includes(other)) {
                all.entry(quirk).or_insert(other);
            }
        }
        all
    }

    pub fn add_quirk(&self, kind: Kind, quirk: Quirk) {
        lock(&self.0).entry(kind).or_default().quirks.insert(quirk);
    }

    /// Adds that `request`, of so many `input_tokens`, got a reply.
    pub fn add_reply(&self, request: Request, input_tokens: u64) {
        let mut all = lock(&self.0);
        let known = all.entry(Kind::of(&request)).or_default();
        known.last_reply = Some(Instant::now());
        if known
            .shortest
            .as_ref()
            .is_none_or(|it| input_tokens < it.input_tokens)
        {
            known.shortest = Some(Answered {
                request,
                input_tokens,
            });
        }
    }

    /// The shortest request of `kind` that got a reply.
    pub fn shortest_answered(&self, kind: Kind) -> Option<Request> {
        let all = lock(&self.0);
        Some(all.get(&kind)?.shortest.as_ref()?.request.clone())
    }

    pub fn last_reply(&self, kind: Kind) -> Option<Instant> {
        lock(&self.0).get(&kind)?.last_reply
    }

    pub fn last_reply_of_any_kind(&self) -> Option<Instant> {
        let all = lock(&self.0);
        all.values().filter_map(|known| known.last_reply).max()
    }
}
