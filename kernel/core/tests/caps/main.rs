//! A cap is never passed, against a fake server that respects `max_tokens` and keeps its own bill.

mod limits;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use coevo_core::abi::{Finish, Message, Reply, Usage};
use coevo_core::gateway::{Exchange, Gateway, Member};
use coevo_core::service::journal::{Entry, Journal, Scratch};
use coevo_core::service::model::{Completion, Model, ModelSettings, Prices, Request, TokenBounds};
use coevo_core::spend::{Amount, Caps};
use coevo_core::{Error, ErrorKind, Result, hash, lock};
use futures::future::join_all;
use rand::RngExt;
use tokio::sync::Barrier;

/// The longest reply that the server can write. It refuses a higher limit.
const MOST_OUTPUT: u32 = 12_000;
/// With a prompt that has "thinks", the server refuses a lower limit than this.
const THINKING_BUDGET: u32 = 5000;
const PRICES: Prices = Prices {
    input: 1.0,
    output: 4.0,
    cached: None,
    cache_write: Some(1.0),
    train: None,
};

#[derive(Default)]
struct Bill {
    amount: Amount,
    /// The token limit of each request that arrived.
    limits: Vec<Option<u32>>,
    in_flight: usize,
    peak: usize,
}

/// How a server differs from the usual one.
#[derive(Clone, Copy, Default)]
struct Habits {
    default_limit: Option<u32>,
    /// Tokens that it adds to each prompt.
    hidden_input: u64,
    /// It cuts each reply here, and its counts are estimates.
    clamp: Option<u32>,
    /// It refuses a higher limit without saying why, and writes no more.
    unspoken_limit: Option<u32>,
}

/// A prompt is the length of its whole reply, and then any text. What follows "refuse: " is the
/// cause of its refusal.
struct Server {
    habits: Habits,
    prices: Prices,
    bill: Arc<Mutex<Bill>>,
    /// If set, no request is answered until this many are in flight.
    barrier: Option<Barrier>,
}

#[async_trait]
impl Model for Server {
    async fn revision(&self) -> Result<String> {
        Ok("one".into())
    }

    fn token_bounds(&self, request: &Request) -> TokenBounds {
        TokenBounds {
            default_limit: self.habits.default_limit,
            ..TokenBounds::of(request)
        }
    }

    async fn chat(&self, request: Request) -> Result<Completion> {
        lock(&self.bill).limits.push(request.max_tokens);
        let prompt = &request.messages[0].content;
        if let Some((_, cause)) = prompt.split_once("refuse: ") {
            return Err(Error::refused(cause));
        }
        let limit = request.max_tokens.or(self.habits.default_limit);
        let limit = limit.or(self.habits.unspoken_limit).unwrap_or(MOST_OUTPUT);
        if self.habits.unspoken_limit.is_some_and(|most| limit > most) {
            return Err(Error::refused("bad request"));
        }
        if prompt.contains("thinks") && limit < THINKING_BUDGET {
            let cause = "max_tokens must be greater than thinking.budget_tokens";
            return Err(Error::refused(cause));
        }
        let limit = limit.min(self.habits.clamp.unwrap_or(limit));
        if limit > MOST_OUTPUT {
            return Err(Error::refused("`max_tokens` is too large"));
        }
        {
            let mut bill = lock(&self.bill);
            bill.in_flight += 1;
            bill.peak = bill.peak.max(bill.in_flight);
        }
        if let Some(barrier) = &self.barrier {
            barrier.wait().await;
        }
        let mut rng = hash::rng(request.seed, "server");
        for _ in 0..rng.random_range(1..20) {
            tokio::task::yield_now().await;
        }

        let whole: u32 = prompt.split(' ').next().unwrap().parse().unwrap();
        let bytes_per_token = rng.random_range(1..5);
        let visible = prompt.len() / bytes_per_token + rng.random_range(0..500);
        let usage = Usage {
            input_tokens: visible as u64 + self.habits.hidden_input,
            output_tokens: whole.min(limit).into(),
            estimated: self.habits.clamp.is_some(),
        };
        let input = usage.input_tokens as f64;
        let output = usage.output_tokens as f64;
        let mut bill = lock(&self.bill);
        bill.in_flight -= 1;
        bill.amount.tokens += input + output;
        bill.amount.dollars += (input * self.prices.input + output * self.prices.output) / 1e6;
        let mut reply = Reply {
            usage,
            ..Reply::default()
        };
        if whole > limit {
            reply.finish = Finish::Length;
        }
        Ok(Completion {
            reply,
            ..Completion::default()
        })
    }
}

/// A run, which may be resumed under other caps.
#[derive(Default)]
struct Rig {
    journal: Arc<Scratch>,
    bill: Arc<Mutex<Bill>>,
    /// The models of the executor.
    models: Vec<ModelSettings>,
    barrier: Option<usize>,
    habits: Habits,
}

impl Rig {
    fn new() -> Self {
        let settings = ModelSettings {
            prices: Some(PRICES),
            ..ModelSettings::default()
        };
        Self {
            models: vec![settings],
            ..Self::default()
        }
    }

    fn gateway(&self, caps: Caps) -> Arc<Gateway> {
        let mut members = Vec::new();
        for settings in &self.models {
            let server = Server {
                habits: self.habits,
                prices: settings.prices.unwrap_or(PRICES),
                bill: self.bill.clone(),
                barrier: self.barrier.map(Barrier::new),
            };
            members.push(Member {
                settings: settings.clone(),
                model: Some(Arc::new(server)),
            });
        }
        let roles = BTreeMap::from([("executor".into(), members)]);
        Gateway::new(roles, self.journal.clone(), 1, caps).unwrap()
    }

    fn billed(&self) -> Amount {
        lock(&self.bill).amount
    }

    /// The limits that have arrived since the last call.
    fn take_limits(&self) -> Vec<Option<u32>> {
        std::mem::take(&mut lock(&self.bill).limits)
    }

    /// Asks for `request` in a new execution.
    async fn ask(&self, caps: Caps, request: Request) -> Result<u64> {
        ask_all(&self.gateway(caps), &[request]).await.remove(0)
    }
}

/// A request whose reply has `length` tokens, unless it is cut.
fn request(length: u32, padding: usize, max_tokens: Option<u32>) -> Request {
    let prompt = format!("{length} {}", "x".repeat(padding));
    Request {
        messages: vec![Message::new("user", prompt)],
        max_tokens,
        ..Request::default()
    }
}

/// A request with no limit, whose prompt is `text`.
fn saying(text: &str) -> Request {
    Request {
        messages: vec![Message::new("user", text)],
        ..Request::default()
    }
}

fn with_share(length: u32, token_share: Option<u32>) -> Request {
    Request {
        token_share,
        ..request(length, 0, None)
    }
}

fn tokens(cap: u64) -> Caps {
    Caps {
        tokens: Some(cap),
        ..Caps::default()
    }
}

/// Asks for all of `requests` at once, and gives the output tokens of each reply.
async fn ask_all(gateway: &Arc<Gateway>, requests: &[Request]) -> Vec<Result<u64>> {
    let ask = async |(index, request): (usize, &Request)| {
        let label = index.to_string();
        let completion = gateway.chat("executor", request.clone(), &label).await?;
        Ok(completion.reply.usage.output_tokens)
    };
    let replies = join_all(requests.iter().enumerate().map(ask));
    let patience = Duration::from_secs(120);
    tokio::time::timeout(patience, replies).await.unwrap()
}

/// A number from 1 to `most`, of any order of magnitude.
fn any_size(rng: &mut hash::Rng, most: u32) -> u32 {
    f64::from(most).powf(rng.random()) as u32
}

fn any_rig(rng: &mut hash::Rng) -> Rig {
    let mut rig = Rig::default();
    for index in 0..rng.random_range(1..4) {
        let prices = Prices {
            input: f64::from(any_size(rng, 100) - 1),
            output: f64::from(any_size(rng, 100) - 1),
            ..Prices::default()
        };
        rig.models.push(ModelSettings {
            name: format!("model-{index}"),
            prices: Some(prices),
            concurrency: Some(any_size(rng, 256) as usize),
            ..ModelSettings::default()
        });
    }
    rig
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn spend_never_passes_a_cap() {
    let mut stopped = 0;
    let mut finished = 0;
    let mut cut = 0;
    for seed in 0..1000 {
        let rng = &mut hash::rng(seed, "case");
        let rig = any_rig(rng);
        let mut requests = Vec::new();
        let mut uncapped_lengths = Vec::new();
        for _ in 0..any_size(rng, 200) {
            let length = any_size(rng, MOST_OUTPUT);
            let max_tokens = rng.random_bool(0.6).then(|| any_size(rng, MOST_OUTPUT));
            if max_tokens.is_none() && rng.random_bool(0.1) {
                requests.push(saying(&format!("{length} thinks")));
            } else {
                requests.push(request(length, any_size(rng, 5000) as usize, max_tokens));
            }
            uncapped_lengths.push(u64::from(length.min(max_tokens.unwrap_or(length))));
        }
        let dollars = Some(f64::from(any_size(rng, 10_000)) / 1000.0);
        let tokens = Some(100 * u64::from(any_size(rng, 10_000)));
        let mut caps = Caps {
            dollars: dollars.filter(|_| seed % 3 != 0),
            tokens: tokens.filter(|_| seed % 3 != 1),
            seconds: None,
        };

        // The second execution resumes the first, with higher caps.
        for _ in 0..2 {
            let gateway = rig.gateway(caps);
            let replies = ask_all(&gateway, &requests).await;
            let billed = rig.billed();
            let case = format!("seed {seed}: {billed:?} under {caps:?}");
            let most_tokens = caps.tokens.unwrap_or(u64::MAX) as f64;
            assert!(billed.tokens <= most_tokens, "{case}");
            assert!(billed.dollars <= caps.dollars.unwrap_or(f64::MAX), "{case}");
            let counted = Amount::paid(&gateway.spend().total());
            assert_eq!(counted.tokens, billed.tokens, "{case}");
            assert!((counted.dollars - billed.dollars).abs() < 1e-9, "{case}");
            for (reply, length) in replies.iter().zip(&uncapped_lengths) {
                match reply {
                    Ok(tokens) => assert_eq!(tokens, length, "{case}"),
                    Err(error) => assert_eq!(error.kind, ErrorKind::Stopped, "{case}"),
                }
            }
            if replies.iter().all(Result::is_ok) {
                finished += 1;
            } else {
                stopped += 1;
            }
            cut += gateway.cut_charges().unwrap().len().min(1);
            caps.dollars = caps.dollars.map(|cap| 1.5 * cap);
            caps.tokens = caps.tokens.map(|cap| cap + cap / 2);
        }
    }
    let covered = [stopped, finished, cut];
    assert!(covered.iter().all(|count| *count > 100), "{covered:?}");
}

#[tokio::test]
async fn a_generous_cap_leaves_every_request_in_flight() {
    let generous = Caps {
        dollars: Some(20.0),
        tokens: Some(5_000_000),
        seconds: Some(7200.0),
    };
    for max_tokens in [Some(256), None] {
        let mut rig = Rig::new();
        // Each of the four waves is answered only once all of it has arrived.
        rig.barrier = Some(256);
        let requests = vec![request(100, 1000, max_tokens); 4 * 256];
        let replies = ask_all(&rig.gateway(generous), &requests).await;
        assert!(replies.iter().all(Result::is_ok));
        let bill = lock(&rig.bill);
        assert_eq!((bill.peak, bill.limits.len()), (256, requests.len()));
    }
}

#[tokio::test]
async fn a_request_waits_for_other_reservations_and_stops_only_when_alone() {
    let rig = Rig::new();
    // Two worst cases fit at first. What the replies cost leaves room for dozens.
    let requests = vec![request(1, 0, Some(10_000)); 200];
    let replies = ask_all(&rig.gateway(tokens(25_000)), &requests).await;
    assert!(replies.iter().any(Result::is_err));
    assert_eq!(lock(&rig.bill).peak, 2);
    let left = 25_000.0 - rig.billed().tokens;
    assert!((10_000.0..10_600.0).contains(&left), "{left}");
}

#[tokio::test]
async fn a_free_model_gets_no_limit_and_outlasts_a_cap_on_dollars() {
    let mut rig = Rig::new();
    rig.models[0].name = "./local".into();
    rig.models[0].prices = None;
    let caps = Caps {
        dollars: Some(1e-6),
        ..Caps::default()
    };
    let replies = ask_all(&rig.gateway(caps), &[request(9000, 0, None)]).await;
    assert_eq!(replies, [Ok(9000)]);
    assert_eq!(lock(&rig.bill).limits, [None]);
}

#[tokio::test]
async fn the_reserve_pays_for_the_last_request_of_the_test() {
    let rig = Rig::new();
    let gateway = rig.gateway(tokens(20_000));
    gateway.reserve_for_test(Amount {
        dollars: 0.0,
        tokens: 10.0 * 510.0,
    });
    let search = ask_all(&gateway, &vec![request(1, 0, Some(5000)); 100]).await;
    assert!(search.iter().any(Result::is_err));
    gateway.release_reserve();
    let test = ask_all(&gateway, &vec![request(2, 0, Some(5000)); 10]).await;
    assert!(test.iter().all(Result::is_ok), "{test:?}");
}

#[tokio::test]
async fn each_model_of_an_ensemble_is_priced_by_itself_at_a_resume() {
    let mut priced = any_rig(&mut hash::rng(0, "ensemble"));
    priced.models.push(Rig::new().models.remove(0));
    let mut unpriced = Rig {
        models: priced.models.clone(),
        ..Rig::default()
    };
    for settings in &mut unpriced.models {
        settings.prices = None;
    }
    let requests = vec![request(50, 100, None); 40];
    for rig in [&priced, &unpriced] {
        ask_all(&rig.gateway(Caps::default()), &requests).await;
    }
    unpriced.models = priced.models.clone();
    let resumed = unpriced.gateway(Caps::default());
    resumed.price_earlier_spend().unwrap();
    let dollars = resumed.spend().total().dollars.unwrap();
    assert!((dollars - priced.billed().dollars).abs() < 1e-9);
}
