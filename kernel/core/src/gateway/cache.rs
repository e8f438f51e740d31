//! Reusing a reply that another command paid for.
//!
//! The cache stands between the journal and the model. A reply that it holds is copied into the
//! journal, so a run never needs the cache again. Its key covers all that decides a reply. The
//! request's seed is part of that, and follows from the run's seed, the item and how often the
//! guest has asked already. So each vote and each item keeps a sample of its own.

use std::sync::Arc;
use std::time::Instant;

use super::{Exchange, Gateway, Outgoing, PricedReply, Route, log_exchange};
use crate::abi::Finish;
use crate::service::cache::ReplyCache;
use crate::service::model::{Completion, ModelSettings};
use crate::spend::Spent;
use crate::{Result, hash, lock};

/// Whether a request may go through the cache.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reuse {
    /// A guest's or a verifier's request.
    Allowed,
    /// The search's own request, such as a proposal.
    Never,
}

/// The cache of one model.
pub(super) struct RouteCache {
    replies: Arc<dyn ReplyCache>,
    /// Covers what decides the model's replies, besides its revision and the request.
    fingerprint: String,
}

impl Gateway {
    /// Shares the replies that guests and verifiers ask for through `replies`. `fingerprint` must
    /// differ between any two models that could answer a request differently.
    pub fn attach_cache(
        &self,
        replies: &Arc<dyn ReplyCache>,
        fingerprint: impl Fn(&ModelSettings) -> Result<String>,
    ) -> Result<()> {
        for route in self.roles.values().flatten() {
            let settings = &route.member.settings;
            // An adapter's files can change under one name, and no revision covers them.
            if settings.adapter.is_some() {
                continue;
            }
            let fingerprint = fingerprint(settings)?;
            route.cache.get_or_init(|| RouteCache {
                replies: replies.clone(),
                fingerprint,
            });
        }
        Ok(())
    }

    /// Takes the reply to `outgoing` from the cache, or else pays for it and puts it there.
    pub(super) async fn reuse_or_send(&self, outgoing: &Outgoing) -> Result<PricedReply> {
        let is_allowed = outgoing.reuse == Reuse::Allowed && outgoing.request.adapter.is_none();
        let Some(cache) = outgoing.route.cache.get().filter(|_| is_allowed) else {
            return self.send_and_store(outgoing).await;
        };
        if let Some(outage) = lock(&self.outage).clone() {
            return Err(outage);
        }
        let Some(revision) = self.pinned_revision(&outgoing.route).await? else {
            return self.send_and_store(outgoing).await;
        };
        // The journal's key covers the role, the model's name and the whole request.
        let key = hash::of(&(&cache.fingerprint, revision, &outgoing.key));
        if let Some(completion) = cache.replies.get(&key) {
            return self.store_reused(outgoing, completion);
        }
        let started = Instant::now();
        let reply = self.send_and_store(outgoing).await?;
        self.record_wait(started.elapsed());
        if reply.completion.reply.finish != Finish::Filtered {
            cache.replies.put(&key, &reply.completion);
        }
        Ok(reply)
    }

    /// The revision of the route's model, which the run then keeps to. A replay has no model.
    async fn pinned_revision(&self, route: &Route) -> Result<Option<String>> {
        let Some(model) = &route.member.model else {
            return Ok(None);
        };
        route
            .revision_checked
            .get_or_try_init(|| self.pin_revision(route.model_name(), &**model))
            .await?;
        Ok(Some(model.revision().await?))
    }

    /// Stores a reply from the cache like a new one, at this command's prices, but as reused.
    fn store_reused(&self, outgoing: &Outgoing, completion: Completion) -> Result<PricedReply> {
        let Outgoing {
            route, role, key, ..
        } = outgoing;
        let prices = route.member.settings.prices;
        let cost = Spent::of(&completion, prices);
        let exchange = Exchange {
            role: role.clone(),
            model: route.model_name().into(),
            label: outgoing.label.clone(),
            request: outgoing.request.clone(),
            prices,
            result: Ok(completion),
        };
        log_exchange(&exchange, "reused", None);
        self.record_spent(key, role.clone(), cost.as_reused())?;
        self.put_exchange(key, &exchange)?;
        // The test split's requests are like this one, and the cache may lack them.
        self.learn_from(&exchange)?;
        PricedReply::of(key.clone(), exchange)
    }
}
