//! Sending one request to a model under the caps, and storing what comes of it.

use std::time::Instant;

use super::limit::{Limit, Next};
use super::reservation::Reservation;
use super::{Exchange, Gateway, Outgoing, PricedReply, Reuse, Route, Workaround, log_exchange};
use crate::service::model::{Completion, Model, Request, TokenBounds};
use crate::spend::{Amount, Spent};
use crate::{Error, ErrorKind, Result, hash};

impl Gateway {
    pub(super) async fn send_and_store(&self, outgoing: &Outgoing) -> Result<PricedReply> {
        let Outgoing {
            route,
            role,
            key,
            request,
            ..
        } = outgoing;
        let settings = &route.member.settings;
        let Some(model) = &route.member.model else {
            let cause = format!("the journal lacks a reply of the {role}");
            return Err(Error::stopped(cause));
        };
        let _permit = route.permits.acquire().await;
        self.check_price(role, settings)?;
        self.admit()?;
        route
            .revision_checked
            .get_or_try_init(|| self.pin_revision(route.model_name(), &**model))
            .await?;

        let bounds = model.token_bounds(request);
        let mut limits = self.limits(route, role, request, bounds)?;
        let least_room = limits.least_room();
        loop {
            let reservation = self.reserve_attempt(&limits).await?;
            let room = reservation.as_ref().map(|reservation| reservation.room);
            let limit = limits.within(room.unwrap_or(self.budget.caps.amount()));
            let started = Instant::now();
            let result = self.ask(outgoing, &**model, limits.apply(request, limit));
            let mut result = result.await?;
            if let Ok(completion) = &mut result {
                completion.token_share = limits.share();
                self.warn_if_dearer(role, completion, limits.worst_cost(limit));
            }
            let refused = limits.refused;
            if limits.after(limit, &result) == Next::Store {
                // What was paid for is stored before anything that is learned from it.
                let reply = self.store(outgoing, result, started);
                if let Ok(reply) = &reply {
                    self.observe(route, role, &reply.completion, bounds, refused)?;
                }
                if reservation.is_some() && outgoing.reuse == Reuse::Allowed {
                    self.raise_headroom(least_room)?;
                }
                return reply;
            }
            tracing::debug!(role, limit, "our token limit got in a request's way");
            if let Ok(cut) = result {
                self.charge_cut(key, role, Spent::of(&cut, settings.prices))?;
                self.observe(route, role, &cut, bounds, refused)?;
            }
        }
    }

    fn limits(
        &self,
        route: &Route,
        role: &str,
        request: &Request,
        bounds: TokenBounds,
    ) -> Result<Limit> {
        let settings = &route.member.settings;
        let observed = self.observed(route, role)?;
        Ok(Limit::new(request, bounds, settings, observed, self.caps()))
    }

    /// Reserves the worst cost of the next attempt, unless no cap counts it.
    async fn reserve_attempt(&self, limits: &Limit) -> Result<Option<Reservation<'_>>> {
        if !self.budget.caps.count(limits.least_room()) {
            self.admit()?;
            return Ok(None);
        }
        let worst_cost = |room| limits.worst_cost(limits.within(room));
        Ok(Some(self.reserve(worst_cost).await?))
    }

    /// The model's reply or refusal. Either is its answer to this request; any other error is not,
    /// and is the outer one.
    async fn ask(
        &self,
        outgoing: &Outgoing,
        model: &dyn Model,
        request: Request,
    ) -> Result<Result<Completion>> {
        let started = Instant::now();
        match model.chat_through(self, request).await {
            Err(error) if error.kind != ErrorKind::Refused => {
                tracing::warn!(
                    role = outgoing.role,
                    model = outgoing.route.model_name(),
                    kind = ?error.kind,
                    seconds = started.elapsed().as_secs_f64(),
                    "request failed"
                );
                // This comes before the reservation ends, so that no waiting request takes it up.
                if error.kind == ErrorKind::Outage {
                    self.close(error.clone());
                }
                Err(error)
            }
            answer => Ok(answer),
        }
    }

    /// Logs a reply to `role` that cost more than the `worst` that was expected.
    fn warn_if_dearer(&self, role: &str, completion: &Completion, worst: Amount) {
        let tokens = Spent::of(completion, None).tokens();
        if tokens as f64 > worst.tokens && self.budget.caps.limit_cost() {
            let bound = worst.tokens;
            tracing::warn!(role, tokens, bound, "a reply cost more than was reserved");
        }
    }

    fn store(
        &self,
        outgoing: &Outgoing,
        result: Result<Completion>,
        started: Instant,
    ) -> Result<PricedReply> {
        let Outgoing { route, key, .. } = outgoing;
        let exchange = Exchange {
            role: outgoing.role.clone(),
            model: route.model_name().into(),
            label: outgoing.label.clone(),
            request: outgoing.request.clone(),
            prices: route.member.settings.prices,
            result,
        };
        log_exchange(&exchange, "sent", Some(started.elapsed().as_secs_f64()));
        self.charge(key, &exchange)?;
        self.put_exchange(key, &exchange)?;
        PricedReply::of(key.clone(), exchange)
    }

    /// Stores `exchange`, and any workaround of its request that the run has not met before.
    pub(super) fn put_exchange(&self, key: &str, exchange: &Exchange) -> Result<()> {
        for change in exchange.result.iter().flat_map(|reply| &reply.workarounds) {
            let workaround = Workaround {
                model: exchange.model.clone(),
                change: change.clone(),
            };
            let key = hash::of(&workaround);
            if self.journal.get::<Workaround>(&key)?.is_none() {
                self.journal.put(&key, &workaround)?;
            }
        }
        self.journal.put(key, exchange)
    }

    /// Learns from `exchange`, which another process made for a guest or a verifier, and leaves
    /// the test split room for a request like it.
    pub(super) fn learn_from(&self, exchange: &Exchange) -> Result<()> {
        let Exchange { role, request, .. } = exchange;
        let mut routes = self.roles.get(role).into_iter().flatten();
        if let Some(route) = routes.find(|route| route.model_name() == exchange.model)
            && let Some(model) = &route.member.model
            && let Ok(completion) = &exchange.result
        {
            let bounds = model.token_bounds(request);
            self.observe(route, role, completion, bounds, None)?;
            if self.budget.caps.limit_cost() {
                let request = Request {
                    token_share: completion.token_share,
                    ..request.clone()
                };
                self.raise_headroom(self.limits(route, role, &request, bounds)?.least_room())?;
            }
        }
        Ok(())
    }
}
