//! The `calls` interface: each function turns WIT values into a [`Call`], and its answer back.

use coevo_core::Allowance;
use coevo_core::abi::{self, Answer, Call, HostError};
use tokio::task::yield_now;
use wasmtime::component::Linker;
use wasmtime::{Result, StoreContextMut, format_err};

use super::state::State;
use super::wit::{self, lift_all, lift_json, lower_result};
use crate::ending::Stop;
use crate::task::Owned;

pub const INTERFACE: &str = "coevo:host/calls@1.0.0";

pub fn link(linker: &mut Linker<State>) -> Result<()> {
    let mut calls = linker.instance(INTERFACE)?;
    calls.func_wrap_async("chat", |store, (request,): (wit::ChatRequest,)| {
        Box::new(async move {
            let reply = ask(
                store,
                request.try_into().map(Call::Chat),
                |answer| match answer {
                    Answer::Chat(reply) => Some(reply),
                    _ => None,
                },
            );
            Ok((lower_result::<_, wit::Reply>(reply.await?),))
        })
    })?;
    calls.func_wrap_async(
        "chat-many",
        |store, (requests,): (Vec<wit::ChatRequest>,)| {
            Box::new(async move {
                let count = requests.len();
                let replies =
                    ask(
                        store,
                        lift_all(requests).map(Call::ChatMany),
                        |answer| match answer {
                            Answer::ChatMany(replies) => Some(replies),
                            _ => None,
                        },
                    );
                let replies = replies
                    .await?
                    .unwrap_or_else(|error| vec![Err(error); count]);
                Ok((replies
                    .into_iter()
                    .map(lower_result::<_, wit::Reply>)
                    .collect::<Vec<_>>(),))
            })
        },
    )?;
    calls.func_wrap_async("run", |store, (request,): (wit::RunRequest,)| {
        Box::new(async move {
            let ran = ask(
                store,
                abi::Run::try_from(request).map(Call::Run),
                |answer| match answer {
                    Answer::Run(ran) => Some(ran),
                    _ => None,
                },
            );
            Ok((lower_result::<_, wit::Ran>(ran.await?),))
        })
    })?;
    calls.func_wrap_async("tool", |store, (name, args): (String, String)| {
        Box::new(async move {
            let result = ask(
                store,
                lift_json(&args).map(|args| Call::Tool { name, args }),
                |answer| match answer {
                    Answer::Tool(result) => Some(result.to_string()),
                    _ => None,
                },
            );
            Ok((lower_result::<_, String>(result.await?),))
        })
    })?;
    calls.func_wrap_async("note", |store, (text,): (String,)| {
        Box::new(async move { ask(store, Ok(Call::Note(text)), Some).await.map(drop) })
    })
}

/// Hands `call` to the guest's host, and takes what it used from the guest.
async fn ask<T>(
    mut store: StoreContextMut<'_, State>,
    call: Result<Call, HostError>,
    expect: impl FnOnce(Answer) -> Option<T>,
) -> Result<Result<T, HostError>> {
    // Ending the turn brings the guest's time up to date, and ends a guest that has none left.
    yield_now().await;
    let call = match call {
        Ok(call) => call,
        Err(malformed) => return Ok(Err(malformed)),
    };
    let state = store.data();
    let (host, limits) = (state.setup.terms.host.clone(), state.setup.terms.limits);
    let left = Allowance {
        fuel: store.get_fuel()?,
        time: limits.allowance().time.saturating_sub(state.time.used()),
    };
    let answered = if host.only_relays() {
        host.call(call, left).await
    } else {
        Owned::spawn(&state.kernel, async move { host.call(call, left).await })
            .join()
            .await
            .map_err(Stop::from)?
    };
    let answered = answered.map_err(Stop::from)?;
    store.data().time.charge(answered.used.time);
    store.set_fuel(left.fuel.saturating_sub(answered.used.fuel))?;
    if answered.used.fuel >= left.fuel {
        return Err(Stop::out_of_fuel(&limits).into());
    }
    match answered.answer.map(expect) {
        Ok(None) => Err(format_err!("the host answered another call")),
        Ok(Some(answer)) => Ok(Ok(answer)),
        Err(error) => Ok(Err(error)),
    }
}
