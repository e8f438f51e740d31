//! One attempt at a request: what is sent, and how its outcome is read.

use std::time::Duration;

use coevo_core::abi::Finish;
use coevo_core::service::model::{Completion, Request};
use reqwest::Client;

use crate::failure::{Failure, Fault};
use crate::kind::{Kind, ToolUse};
use crate::prefill::{Prefill, PrefillSupport};
use crate::protocols::{Call, Encoded};
use crate::quirks::{Quirk, Quirks, Refusal, Workaround};
use crate::target::Target;
use crate::{http, reply};

const TIMEOUT: Duration = Duration::from_secs(600);
const STREAM_TIMEOUT: Duration = Duration::from_secs(3600);
/// A reply with a higher limit may take so long that a proxy would take the silence for a fault.
const MOST_UNSTREAMED_TOKENS: u32 = 8192;

/// A request that is ready to send.
pub struct Attempt<'a> {
    target: &'a Target,
    request: &'a Request,
    encoded: Encoded,
    prefill: Prefill<'a>,
    pub is_streamed: bool,
    has_vendor_turns: bool,
}

impl<'a> Attempt<'a> {
    /// `cache_marks` are the indices of the messages that end a prefix worth caching.
    pub fn new(
        target: &'a Target,
        request: &'a Request,
        cache_marks: &[usize],
        quirks: &Quirks,
    ) -> Self {
        let thinks = target.settings.thinking == Some(true);
        // A reply that has already begun leaves the model no room to think first.
        let support = if thinks || quirks.contains(&Quirk::NoPrefill) {
            PrefillSupport::None
        } else {
            target.protocol.prefill_support(target)
        };
        let prefill = Prefill::new(request.prefill.as_deref(), support);
        let mut sent = request.clone();
        prefill.apply(&mut sent);
        sent.max_tokens = sent.max_tokens.or(target.default_max_tokens());
        if thinks {
            // A server would obey a stop string in the middle of the reasoning.
            sent.stop.clear();
        }
        let sends_turns = uses_tools(request) && !quirks.contains(&Quirk::NoVendorTurns);
        // In an ensemble, an earlier reply may be another model's.
        sent.vendor_turns
            .retain(|_, turn| sends_turns && turn.model == target.name());

        let is_streamed = is_streamed(target, &sent, quirks);
        let has_marks = !quirks.contains(&Quirk::NoCacheMarks);
        let call = Call {
            request: &sent,
            prefilled: prefill.is_sent(),
            is_streamed,
            cache_marks: if has_marks { cache_marks } else { &[] },
            quirks,
        };
        let mut encoded = target.protocol.encode(target, &call);
        for quirk in quirks {
            quirk.apply(&mut encoded.body);
        }
        Self {
            target,
            request,
            encoded,
            prefill,
            is_streamed,
            has_vendor_turns: !sent.vendor_turns.is_empty(),
        }
    }

    /// Sends the request once. Keys are masked in the completion.
    pub async fn send(&self, client: &Client) -> Result<Completion, Failure> {
        let target = self.target;
        let timeout = match target.settings.timeout {
            Some(seconds) => Duration::from_secs_f64(seconds),
            None if self.is_streamed => STREAM_TIMEOUT,
            None => TIMEOUT,
        };
        let post = client.post(&self.encoded.url).json(&self.encoded.body);
        let mut completion = match http::send(target, post, timeout).await {
            Ok(response) => target.protocol.decode(&response)?,
            Err(failure) if failure.fault == Fault::Cut => {
                let mut empty = Completion::default();
                empty.reply.finish = Finish::Length;
                empty
            }
            Err(failure) => return Err(failure),
        };
        reply::normalise(&mut completion, self.request, self.prefill, target.name());
        if !uses_tools(self.request) {
            completion.vendor_turn = None;
        }
        for key in target.secrets() {
            key.scrub_completion(&mut completion);
        }
        Ok(completion)
    }

    /// A change, not among those already `tried`, that may get the request past `failure`.
    pub fn workaround(&self, failure: &Failure, tried: &Quirks) -> Option<Workaround> {
        let may_stream = self.target.settings.stream.is_none() && !tried.contains(&Quirk::Streams);
        let is_proxy_timeout = matches!(failure.status, Some(504 | 524));
        if is_proxy_timeout && may_stream && !self.is_streamed {
            return Some(Workaround::lasting(Quirk::Streams));
        }
        // OpenAI answers 404 for a model that is only on its other API.
        if !matches!(failure.fault, Fault::Request | Fault::Address) {
            return None;
        }
        let refusal = Refusal {
            target: self.target,
            message: &failure.message,
            body: &self.encoded.body,
            prefilled: self.prefill.is_sent(),
            has_vendor_turns: self.has_vendor_turns,
            tried,
        };
        if failure.fault == Fault::Address {
            let workaround = refusal.protocol_workaround();
            return workaround.filter(|workaround| matches!(workaround.quirk, Quirk::Other(_)));
        }
        let last_resort = || refusal.last_resort().filter(|_| !failure.blames_request());
        refusal.suspect().or_else(last_resort)
    }
}

/// Only a conversation with tools needs the model's earlier reasoning.
fn uses_tools(request: &Request) -> bool {
    Kind::of(request).tools != ToolUse::None
}

fn is_streamed(target: &Target, request: &Request, quirks: &Quirks) -> bool {
    let is_long = request.max_tokens > Some(MOST_UNSTREAMED_TOKENS);
    let by_default = is_long || quirks.contains(&Quirk::Streams);
    target.settings.stream.unwrap_or(by_default) && !quirks.contains(&Quirk::NoStream)
}
