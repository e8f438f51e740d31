//! The `calls` interface: each function turns WIT values into a [`Call`], and its answer back.

use coevo_core::Allowance;
use coevo_core::abi::{self, Answer, Call, HostError};
use tokio::task::yield_now;
use wasmtime::component::Linker;
use wasmtime::{Result, StoreContextMut, format_err};

use super::state::State;
use super::wit::{self, lift_all, lift_json, lower_result};
use crate::ending::Stop;
use crate::nesting;
use crate::task::AbortOnDrop;

/// A guest that imports an earlier version is linked to this one.
const INTERFACE: &str = "coevo:host/calls@1.1.0";

type Context<'a> = StoreContextMut<'a, State>;
/// What a host call gives the guest. The `Result` around one of these ends the guest instead.
type Returned<T> = Result<T, wit::Error>;

pub fn link(linker: &mut Linker<State>) -> Result<()> {
    // wasmtime passes a function's arguments as one tuple, and takes its results as another.
    let mut calls = linker.instance(INTERFACE)?;
    calls.func_wrap_async("chat", |store, (request,)| {
        Box::new(async move { Ok((chat(store, request).await?,)) })
    })?;
    calls.func_wrap_async("chat-many", |store, (requests,)| {
        Box::new(async move { Ok((chat_many(store, requests).await?,)) })
    })?;
    calls.func_wrap_async("run", |store, (request,)| {
        Box::new(async move { Ok((run(store, request).await?,)) })
    })?;
    calls.func_wrap_async("tool", |store, (name, args)| {
        Box::new(async move { Ok((tool(store, name, args).await?,)) })
    })?;
    calls.func_wrap_async("request", |store, (sent,)| {
        Box::new(async move { Ok((request(store, sent).await?,)) })
    })?;
    calls.func_wrap_async("note", |store, (text,)| Box::new(note(store, text)))
}

async fn chat(store: Context<'_>, request: wit::ChatRequest) -> Result<Returned<wit::Reply>> {
    let call = abi::Chat::try_from(request).map(Call::Chat);
    match ask_host(store, call).await? {
        Ok(Answer::Chat(reply)) => Ok(Ok(reply.into())),
        Ok(_) => Err(wrong_answer()),
        Err(error) => Ok(Err(error.into())),
    }
}

async fn chat_many(
    store: Context<'_>,
    requests: Vec<wit::ChatRequest>,
) -> Result<Vec<Returned<wit::Reply>>> {
    let count = requests.len();
    let call = lift_all(requests).map(Call::ChatMany);
    let replies = match ask_host(store, call).await? {
        Ok(Answer::ChatMany(replies)) => replies,
        Ok(_) => return Err(wrong_answer()),
        // The call as a whole was refused, so each of its requests is.
        Err(error) => vec![Err(error); count],
    };
    Ok(replies.into_iter().map(lower_result).collect())
}

async fn run(store: Context<'_>, request: wit::RunRequest) -> Result<Returned<wit::Ran>> {
    let call = abi::Run::try_from(request).map(Call::Run);
    match ask_host(store, call).await? {
        Ok(Answer::Run(ran)) => Ok(Ok(ran.into())),
        Ok(_) => Err(wrong_answer()),
        Err(error) => Ok(Err(error.into())),
    }
}

async fn tool(store: Context<'_>, name: String, args: String) -> Result<Returned<String>> {
    let call = lift_json(&args).map(|args| Call::Tool { name, args });
    match ask_host(store, call).await? {
        Ok(Answer::Tool(result)) => Ok(Ok(result.to_string())),
        Ok(_) => Err(wrong_answer()),
        Err(error) => Ok(Err(error.into())),
    }
}

async fn request(
    store: Context<'_>,
    request: wit::ServiceRequest,
) -> Result<Returned<wit::ServiceReply>> {
    let call = abi::ServiceRequest::try_from(request).map(Call::Request);
    match ask_host(store, call).await? {
        Ok(Answer::Request(reply)) => Ok(Ok(reply.into())),
        Ok(_) => Err(wrong_answer()),
        Err(error) => Ok(Err(error.into())),
    }
}

async fn note(store: Context<'_>, text: String) -> Result<()> {
    let _no_result = ask_host(store, Ok(Call::Note(text))).await?;
    Ok(())
}

fn wrong_answer() -> wasmtime::Error {
    format_err!("the host answered another call")
}

/// Hands `call` to the guest's host, and charges the guest for what it used. A call that was
/// malformed is answered with its error.
async fn ask_host(
    mut store: Context<'_>,
    call: Result<Call, HostError>,
) -> Result<Result<Answer, HostError>> {
    // Yielding brings the guest's time up to date, and ends a guest that has none left.
    yield_now().await;
    let call = match call {
        Ok(call) => call,
        Err(malformed) => return Ok(Err(malformed)),
    };
    let is_tool = matches!(call, Call::Tool { .. });
    let state = store.data();
    let host = state.setup.context.host.clone();
    let limits = state.setup.context.limits;
    let left = Allowance {
        fuel: store.get_fuel()?,
        time: limits.allowance().time.saturating_sub(state.time.used()),
    };
    let open_call = state.memory.share.begin_call(&call, &*host);
    // The guests' own threads cannot wait for a socket.
    let answered = if host.only_relays() && !matches!(call, Call::Request(_)) {
        host.call(call, left).await
    } else {
        let mut task = AbortOnDrop::spawn(&state.host_runtime, nesting::answer(host, call, left));
        task.join().await.map_err(Stop::from)?
    };
    drop(open_call);
    let answered = answered.map_err(Stop::from)?;

    let used = answered.used;
    store.data().time.charge(used.time);
    store.set_fuel(left.fuel.saturating_sub(used.fuel))?;
    if used.fuel >= left.fuel {
        return Err(Stop::out_of_fuel(&limits).into());
    }
    if is_tool && !store.data().setup.context.tools_move_clock {
        store.data_mut().tool_fuel += used.fuel;
    }
    Ok(answered.answer)
}
