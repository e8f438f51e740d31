//! The core's `Model` service, for a model on a Tinker-API server.

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use coevo_core::abi::Finish;
use coevo_core::service::model::{Completion, Model, ModelSettings, Request, TokenBounds};
use coevo_core::service::progress::Progress;
use coevo_core::service::trainer::{Adapter, TrainingServer};
use coevo_core::{Error, ErrorKind, Result, text};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::{OnceCell, Semaphore};
use tokio::task::spawn_blocking;

use super::helper::{Helper, malformed};
use super::states::{States, starting_state};
use super::{Installer, tokenizer};
use crate::chat::completion::{Draw, adapt, temperature};
use crate::chat::{Chat, Prompt};
use crate::checkpoint::Checkpoint;
use crate::generate::DEFAULT_MAX_TOKENS;

/// How often a failed request is sent again, where the settings give no `retries`.
const RETRIES: u32 = 2;
const OWN_DISTRIBUTION: &str = "replies that may be trained on are sampled at temperature 1 and \
                                top-p 1, because a Tinker-API server trains on that distribution";

pub struct TinkerModel {
    settings: ModelSettings,
    server: TrainingServer,
    installer: Box<dyn Installer>,
    /// One for each sample or score that may be in flight.
    permits: Semaphore,
    pub(super) progress: Arc<dyn Progress>,
    /// Set if the model is trained.
    pub(super) states: OnceLock<States>,
    /// Both keep a failure too, so that the requests that waited do not each try again.
    tokenizer: OnceCell<Result<Checkpoint>>,
    connection: OnceCell<Result<Connection>>,
}

pub(super) struct Connection {
    pub helper: Helper,
    pub chat: Arc<Chat>,
    /// The state of the adapter that the settings name.
    pub starting_state: Option<String>,
    /// It is false where the server only samples the model.
    pub is_trainable: bool,
}

#[derive(Deserialize)]
struct ServedModel {
    model_name: String,
    max_context_length: Option<usize>,
    trainable: Option<bool>,
}

/// What the server drew after a prompt.
#[derive(Default, Deserialize)]
struct Drawn {
    tokens: Vec<u32>,
    /// One is null where it is not finite.
    logprobs: Vec<Option<f32>>,
    /// Whether the model ended its reply, and not the token limit.
    has_stopped: bool,
    cached_tokens: u64,
}

impl TinkerModel {
    /// Installs, downloads and sends nothing.
    pub fn new(
        settings: &ModelSettings,
        server: TrainingServer,
        installer: Box<dyn Installer>,
        progress: Arc<dyn Progress>,
    ) -> Self {
        Self {
            settings: settings.clone(),
            permits: Semaphore::new(server.concurrency),
            server,
            installer,
            progress,
            states: OnceLock::new(),
            tokenizer: OnceCell::new(),
            connection: OnceCell::new(),
        }
    }

    pub fn settings(&self) -> &ModelSettings {
        &self.settings
    }

    pub(super) fn served_name(&self) -> &str {
        &self.server.model
    }

    /// Checks the SDK, the server, the key, the tokenizer and the adapter, without paying for a token.
    pub async fn examine(&self) -> Result<String> {
        let connection = self.connection().await?;
        if let Some(state) = &connection.starting_state {
            let arguments = json!({ "state": state });
            connection
                .helper
                .call::<()>("check_state", arguments)
                .await?;
        }
        let url = &self.server.base_url;
        let limit = if connection.is_trainable {
            ""
        } else {
            ", but cannot train it"
        };
        Ok(format!(
            "{url} serves it{limit}; the SDK and the tokenizer load"
        ))
    }

    async fn tokenizer(&self) -> Result<&Checkpoint> {
        let fetch = || tokenizer::fetch(&self.settings, &*self.progress);
        let fetched = self.tokenizer.get_or_init(fetch).await;
        fetched.as_ref().map_err(Error::clone)
    }

    pub(super) async fn connection(&self) -> Result<&Connection> {
        let connected = self.connection.get_or_init(|| self.connect()).await;
        connected.as_ref().map_err(Error::clone)
    }

    async fn connect(&self) -> Result<Connection> {
        self.server.key.as_ref().map_err(Error::clone)?;
        let starting_state = starting_state(&self.settings)?;
        let sdk = self.installer.install().await?;
        let helper = Helper::start(&sdk, &self.server, self.progress.clone())?;
        let served = self.find_among(helper.call("models", json!({})).await?)?;
        let folder = self.tokenizer().await?.folder.clone();
        let context = served.max_context_length;
        let chat = spawn_blocking(move || Chat::load_for_server(&folder, context)).await?;
        Ok(Connection {
            helper,
            chat: Arc::new(chat.map_err(tokenizer::explain)?),
            starting_state,
            is_trainable: served.trainable.unwrap_or(true),
        })
    }

    /// SkyRL trains the one model that it has under any name, so a wrong name is refused here.
    fn find_among(&self, mut served: Vec<ServedModel>) -> Result<ServedModel> {
        let name = self.served_name();
        if let Some(index) = served.iter().position(|model| model.model_name == name) {
            return Ok(served.swap_remove(index));
        }
        let cause = format!("{} does not serve `{name}`", self.server.base_url);
        let names = served.iter().map(|model| model.model_name.as_str());
        Err(Error::input(cause).hint(text::suggest(name, names)))
    }

    /// The state of the `trained` adapter, or else of the one that the settings name.
    pub(super) async fn state(&self, trained: Option<&Adapter>) -> Result<Option<String>> {
        match (trained, self.states.get()) {
            (None, _) => Ok(self.connection().await?.starting_state.clone()),
            (Some(adapter), Some(states)) => Ok(Some(states.require(adapter)?.state)),
            (Some(adapter), None) => {
                let cause = format!("no trainer holds the adapter {}", adapter.0);
                Err(Error::outage(cause))
            }
        }
    }

    /// Makes `attempt` again if the server fails. The helper has waited for a server that was away,
    /// and restores from the saved states what a restarted one has lost.
    pub(super) async fn retrying<T, F>(&self, attempt: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let helper = &self.connection().await?.helper;
        for _ in 0..self.settings.retries.unwrap_or(RETRIES) {
            match attempt().await {
                Err(error) if error.kind == ErrorKind::Outage && !helper.has_ended() => {
                    self.progress
                        .warn(&format!("{}; trying again", error.cause));
                }
                result => return result,
            }
        }
        attempt().await
    }

    /// Calls `sample` or `score`.
    pub(super) async fn infer<T: DeserializeOwned>(
        &self,
        operation: &str,
        arguments: Value,
    ) -> Result<T> {
        let helper = &self.connection().await?.helper;
        let _permit = self.permits.acquire().await;
        self.retrying(|| helper.call(operation, arguments.clone()))
            .await
    }

    async fn draw(&self, request: &Request, prompt: &Prompt) -> Result<Drawn> {
        let chat = &self.connection().await?.chat;
        let asked = request.max_tokens.unwrap_or(DEFAULT_MAX_TOKENS) as usize;
        let max_tokens = asked.min(chat.context - prompt.tokens.len());
        if max_tokens == 0 {
            return Ok(Drawn::default());
        }
        let arguments = json!({
            "state": self.state(request.adapter.as_ref()).await?,
            "prompt": prompt.tokens,
            "parameters": sampling_parameters(request, max_tokens, chat),
        });
        self.infer("sample", arguments).await
    }
}

/// The SDK's `SamplingParams`.
fn sampling_parameters(request: &Request, max_tokens: usize, chat: &Chat) -> Value {
    let temperature = temperature(request);
    json!({
        "max_tokens": max_tokens,
        "seed": server_seed(request.seed),
        // The API stops at tokens or at texts, and not at both. `completion` looks for the texts.
        "stop": chat.eos_tokens,
        "temperature": temperature.unwrap_or(0.0),
        "top_k": if temperature.is_some() { -1 } else { 1 },
        "top_p": request.top_p.unwrap_or(1.0),
    })
}

/// A server's seeds are signed, and have 32 bits.
pub(super) fn server_seed(seed: u64) -> u64 {
    seed % (1 << 31)
}

/// Refuses log-probabilities that are not all finite.
pub(super) fn finite(logprobs: &[Option<f32>]) -> Result<Vec<f32>> {
    let finite: Option<_> = logprobs.iter().copied().collect();
    finite.ok_or_else(|| {
        Error::outage("the server's log-probabilities are not finite")
            .hint("if training diverged, lower the learning rate")
    })
}

/// The reply that ends where a local model would have stopped drawing. All that the server drew is
/// paid for.
fn completion(chat: &Chat, request: &Request, prompt: Prompt, drawn: Drawn) -> Result<Completion> {
    let mut logprobs = Vec::new();
    if request.logprobs {
        logprobs = finite(&drawn.logprobs)?;
        if logprobs.len() != drawn.tokens.len() {
            return Err(malformed("sample"));
        }
    }
    let prompt_len = prompt.tokens.len();
    let drawn_len = drawn.tokens.len();
    let tokens = [prompt.tokens, drawn.tokens].concat();
    let ending = if drawn.has_stopped {
        Finish::Stop
    } else {
        Finish::Length
    };
    let shortest = if request.stop.is_empty() {
        drawn_len
    } else {
        0
    };
    for len in shortest..=drawn_len {
        let draw = Draw {
            tokens: &tokens[..prompt_len + len],
            prompt_len,
            opens_reasoning: prompt.opens_reasoning,
            logprobs: logprobs.get(..len).unwrap_or_default(),
            ending: (len == drawn_len).then(|| ending.clone()),
        };
        if let Some(mut completion) = chat.completion(request, draw)? {
            completion.reply.usage.output_tokens = drawn_len as u64;
            completion.cache.read_tokens = drawn.cached_tokens;
            return Ok(completion);
        }
    }
    Err(malformed("sample"))
}

#[async_trait]
impl Model for TinkerModel {
    /// A server does not say which weights it has, so this is a hash of the tokenizer's files.
    async fn revision(&self) -> Result<String> {
        Ok(self.tokenizer().await?.revision.clone())
    }

    async fn chat(&self, mut request: Request) -> Result<Completion> {
        adapt(&mut request, "a Tinker model")?;
        let mut workarounds = Vec::new();
        let is_own = request.temperature == Some(1.0) && request.top_p.unwrap_or(1.0) == 1.0;
        if request.logprobs && !is_own {
            request.temperature = Some(1.0);
            request.top_p = None;
            self.progress.warn(OWN_DISTRIBUTION);
            workarounds.push(OWN_DISTRIBUTION.into());
        }

        let chat = self.connection().await?.chat.clone();
        let prefill = request.prefill.as_deref().unwrap_or_default();
        let thinking = self.settings.thinking;
        let prompt = chat.prompt(&request.messages, &request.tools, prefill, thinking)?;
        let drawn = self.draw(&request, &prompt).await?;
        let completion = spawn_blocking(move || completion(&chat, &request, prompt, drawn));
        Ok(Completion {
            workarounds,
            ..completion.await??
        })
    }

    fn token_bounds(&self, request: &Request) -> TokenBounds {
        TokenBounds {
            default_limit: Some(DEFAULT_MAX_TOKENS),
            ..TokenBounds::of(request)
        }
    }
}
