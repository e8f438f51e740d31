//! A model server on loopback that answers from a script, in OpenAI's or Anthropic's protocol.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, Uri};
use axum::response::Response;
use axum::serve::ListenerExt;
use serde_json::Value;
use tokio::sync::{oneshot, watch};

use crate::Answer;

/// Enough for a test that opens thousands of connections at once.
const BACKLOG: u32 = 4096;

/// One request, as the server received it.
#[derive(Clone, Debug)]
pub struct Request {
    /// How many requests came before this one.
    pub index: usize,
    pub path: String,
    /// By lower-case name.
    pub headers: BTreeMap<String, String>,
    pub body: Value,
    pub model: String,
    /// Each message's role and text, with Anthropic's `system` first.
    pub messages: Vec<(String, String)>,
}

impl Request {
    fn new(index: usize, uri: &Uri, headers: &HeaderMap, body: Value) -> Self {
        let system = body
            .get("system")
            .map(|system| ("system".into(), text_of(system)));
        let turns = body["messages"].as_array().into_iter().flatten();
        let turns = turns.map(|message| (text_of(&message["role"]), text_of(&message["content"])));
        let mut messages: Vec<_> = system.into_iter().chain(turns).collect();
        for item in body["input"].as_array().into_iter().flatten() {
            add_item(&mut messages, item);
        }
        Self {
            index,
            path: uri.path().into(),
            headers: headers
                .iter()
                .map(|(name, value)| (name.to_string(), value.to_str().unwrap_or("").into()))
                .collect(),
            model: text_of(&body["model"]),
            messages,
            body,
        }
    }

    /// The text of the last message.
    pub fn last(&self) -> &str {
        self.messages.last().map_or("", |(_, text)| text)
    }

    /// The text of every message, one after another.
    pub fn text(&self) -> String {
        self.messages
            .iter()
            .map(|(_, text)| text.as_str())
            .collect::<Vec<_>>()
            .join("\n")
    }

    /// The API key, from the header of either protocol.
    pub fn key(&self) -> Option<&str> {
        let bearer = self
            .headers
            .get("authorization")
            .and_then(|value| value.strip_prefix("Bearer "));
        bearer.or(self.headers.get("x-api-key").map(String::as_str))
    }

    pub fn is_anthropic(&self) -> bool {
        self.headers.contains_key("anthropic-version")
    }

    pub fn is_responses(&self) -> bool {
        self.path.ends_with("/responses")
    }

    /// How many replies the conversation holds.
    pub fn turn(&self) -> usize {
        let roles = self.messages.iter().map(|(role, _)| role);
        roles.filter(|role| *role == "assistant").count()
    }
}

/// Adds an `item` of the Responses API to `messages`. Several items make one reply.
fn add_item(messages: &mut Vec<(String, String)>, item: &Value) {
    if let Some(output) = item.get("output") {
        return messages.push(("tool".into(), text_of(output)));
    }
    let role = item["role"].as_str().unwrap_or("assistant");
    match messages.last_mut() {
        Some((last, text)) if last == "assistant" && role == last => *text += &text_of(item),
        _ => messages.push((role.into(), text_of(item))),
    }
}

/// The text in a message's content, which is a string or a list of blocks.
fn text_of(content: &Value) -> String {
    match content {
        Value::String(text) => text.clone(),
        Value::Array(blocks) => blocks.iter().map(text_of).collect::<Vec<_>>().join("\n"),
        Value::Object(block) => block
            .get("text")
            .or(block.get("content"))
            .map(text_of)
            .unwrap_or_default(),
        _ => String::new(),
    }
}

#[derive(Default)]
struct Log {
    requests: Vec<Request>,
    in_flight: usize,
    peak: usize,
}

struct Shared {
    script: Box<dyn Fn(&Request) -> Answer + Send + Sync>,
    log: Mutex<Log>,
    /// Wakes those who wait for a request.
    arrived: Condvar,
    /// Whether held answers may be sent.
    released: watch::Sender<bool>,
}

impl Shared {
    fn log(&self) -> MutexGuard<'_, Log> {
        self.log.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A scripted server. It has a thread of its own, and stops when dropped.
pub struct Server {
    address: SocketAddr,
    shared: Arc<Shared>,
    /// Taken when the server is dropped.
    running: Option<Running>,
}

struct Running {
    /// Dropping it stops the thread.
    stop: oneshot::Sender<()>,
    thread: JoinHandle<()>,
}

impl Server {
    /// Answers each request with `script`, which must not block. To answer late, it can use
    /// [`Answer::after`] or [`Answer::held`].
    pub fn start<A: Into<Answer>>(script: impl Fn(&Request) -> A + Send + Sync + 'static) -> Self {
        Self::serve(Arc::new(Shared {
            script: Box::new(move |request| script(request).into()),
            log: Mutex::default(),
            arrived: Condvar::new(),
            released: watch::Sender::new(false),
        }))
    }

    fn serve(shared: Arc<Shared>) -> Self {
        let app = axum::Router::new()
            .fallback(answer)
            .layer(DefaultBodyLimit::disable())
            .with_state(shared.clone());
        let socket = tokio::net::TcpSocket::new_v4().expect("a socket");
        socket
            .bind(([127, 0, 0, 1], 0).into())
            .expect("a free port");
        let address = socket.local_addr().expect("a bound socket");
        let (stop, stopped) = oneshot::channel();
        let (ready, listening) = std::sync::mpsc::channel();
        let thread = std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
                .expect("a runtime");
            runtime.block_on(async {
                let listener = socket
                    .listen(BACKLOG)
                    .expect("a listener")
                    .tap_io(|stream| drop(stream.set_nodelay(true)));
                tokio::spawn(axum::serve(listener, app).into_future());
                let _ = ready.send(());
                let _ = stopped.await;
            });
        });
        listening.recv().expect("the server starts");
        Self {
            address,
            shared,
            running: Some(Running { stop, thread }),
        }
    }

    /// `http://127.0.0.1:PORT`.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// coevo's name for `model` on this server, in the OpenAI protocol.
    pub fn openai(&self, model: &str) -> String {
        format!("openai/{model}@{}/v1", self.url())
    }

    /// coevo's name for `model` on this server, in the Anthropic protocol.
    pub fn anthropic(&self, model: &str) -> String {
        format!("anthropic/{model}@{}", self.url())
    }

    /// Every request so far, in order of arrival.
    pub fn requests(&self) -> Vec<Request> {
        self.shared.log().requests.clone()
    }

    /// Every request so far for `model`.
    pub fn requests_to(&self, model: &str) -> Vec<Request> {
        self.shared
            .log()
            .requests
            .iter()
            .filter(|request| request.model == model)
            .cloned()
            .collect()
    }

    /// How many requests have arrived.
    pub fn count(&self) -> usize {
        self.shared.log().requests.len()
    }

    /// The most requests that were in flight at once.
    pub fn peak(&self) -> usize {
        self.shared.log().peak
    }

    /// Waits until `count` requests have arrived in all, and says whether they did within
    /// `patience`.
    pub fn wait_for(&self, count: usize, patience: Duration) -> bool {
        let waited = self
            .shared
            .arrived
            .wait_timeout_while(self.shared.log(), patience, |log| {
                log.requests.len() < count
            });
        waited.is_ok_and(|(_, waited)| !waited.timed_out())
    }

    /// Sends every [held](Answer::held) answer, now and from now on.
    pub fn release(&self) {
        self.shared.released.send_replace(true);
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some(Running { stop, thread }) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

/// Counts a request as in flight until it is answered or its client has gone.
struct InFlight<'a>(&'a Shared);

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.log().in_flight -= 1;
    }
}

async fn answer(
    State(shared): State<Arc<Shared>>,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let request = {
        let mut log = shared.log();
        let request = Request::new(
            log.requests.len(),
            &uri,
            &headers,
            serde_json::from_slice(&body).unwrap_or_default(),
        );
        log.requests.push(request.clone());
        log.in_flight += 1;
        log.peak = log.peak.max(log.in_flight);
        request
    };
    let _in_flight = InFlight(&shared);
    shared.arrived.notify_all();

    let answer = (shared.script)(&request);
    if answer.held {
        let _ = shared
            .released
            .subscribe()
            .wait_for(|released| *released)
            .await;
    }
    if !answer.delay.is_zero() {
        tokio::time::sleep(answer.delay).await;
    }
    if answer.dropped {
        // Unwinding ends the connection's task, without the message of a panic.
        std::panic::resume_unwind(Box::new(()));
    }
    answer.render(&request)
}
