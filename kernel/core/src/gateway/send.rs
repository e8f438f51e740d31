//! Sending one request to a model under the caps, and storing what comes of it.

use std::time::Instant;

use super::{Exchange, Gateway, Outgoing, PricedReply, log_exchange};
use crate::{Error, ErrorKind, Result};

impl Gateway {
    pub(super) async fn send_and_store(&self, outgoing: &Outgoing) -> Result<PricedReply> {
        let Outgoing {
            route, role, key, ..
        } = outgoing;
        let settings = &route.member.settings;
        let name = route.model_name();
        let Some(model) = &route.member.model else {
            let cause = format!("the journal lacks a reply of the {role}");
            return Err(Error::stopped(cause));
        };
        let _permit = route.permits.acquire().await;
        self.check_price(role, settings)?;
        let _unanswered = self.budget.count_unanswered(role);
        self.admit()?;
        route
            .revision_checked
            .get_or_try_init(|| self.pin_revision(name, &**model))
            .await?;

        let started = Instant::now();
        let result = model.chat(outgoing.request.clone()).await;
        let seconds = started.elapsed().as_secs_f64();
        // A refusal is the model's answer to this request, so it is stored. Any other error is not.
        if let Err(error) = &result
            && error.kind != ErrorKind::Refused
        {
            tracing::warn!(role, model = name, kind = ?error.kind, seconds, "request failed");
            return Err(error.clone());
        }
        let exchange = Exchange {
            role: role.clone(),
            model: name.into(),
            label: outgoing.label.clone(),
            request: outgoing.request.clone(),
            prices: settings.prices,
            result,
        };
        log_exchange(&exchange, "sent", Some(seconds));
        self.charge(key, &exchange)?;
        self.journal.put(key, &exchange)?;
        PricedReply::of(key.clone(), exchange)
    }
}
