//! A host for unit tests. It needs no sandbox and no model. It refuses what the real host refuses,
//! and enforces no limit.
//!
//! ```
//! use coevo_sdk::testing::FakeHost;
//! use coevo_sdk::{Error, complete};
//!
//! let mut host = FakeHost::new().replies(["4"]);
//! assert_eq!(host.serve(|| complete("2 + 2?")), Ok("4".into()));
//! assert_eq!(host.chats[0].messages[0].content, "2 + 2?");
//! assert!(matches!(complete("no host is serving"), Err(Error::Denied(_))));
//! ```

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};

use serde_json::Value;

use crate::{Chat, Error, Ran, Reply, Result, Run, faults};

/// The roles that a task can grant without defining them.
const BUILT_IN_ROLES: [&str; 5] = ["executor", "policy", "implementer", "merger", "judge"];

type Answers<Request, Answer> = Box<dyn FnMut(&Request) -> Result<Answer>>;

/// Answers host calls as it is told to, records them, and denies the rest.
#[derive(Default)]
pub struct FakeHost {
    /// The requests made so far.
    pub chats: Vec<Chat>,
    /// The solvers sent so far.
    pub runs: Vec<Run>,
    /// The name and arguments of each tool call so far.
    pub tool_calls: Vec<(String, Value)>,
    /// The notes made so far.
    pub notes: Vec<String>,
    /// Unset, the built-in roles are granted.
    roles: Option<Vec<String>>,
    model: Option<Answers<Chat, Reply>>,
    solver: Option<Answers<Run, Ran>>,
    tools: HashMap<String, Answers<Value, Value>>,
}

thread_local! {
    static SERVING: RefCell<FakeHost> = RefCell::default();
}

impl FakeHost {
    /// A host that denies everything.
    pub fn new() -> Self {
        Self::default()
    }

    /// Answers chats with `texts`, in order. One chat more is a panic.
    pub fn replies(self, texts: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let mut replies: VecDeque<_> = texts.into_iter().map(Reply::new).collect();
        self.model(move |_| {
            Ok(replies
                .pop_front()
                .expect("the harness asked for more replies than the test gave"))
        })
    }

    /// Answers chats with a function.
    pub fn model(self, answer: impl FnMut(&Chat) -> Result<Reply> + 'static) -> Self {
        Self {
            model: Some(Box::new(answer)),
            ..self
        }
    }

    /// Grants only these roles, as a task's `grants.models` does.
    pub fn models(self, roles: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            roles: Some(roles.into_iter().map(Into::into).collect()),
            ..self
        }
    }

    /// Answers solvers with a function. Their code is never run.
    pub fn solver(self, answer: impl FnMut(&Run) -> Result<Ran> + 'static) -> Self {
        Self {
            solver: Some(Box::new(answer)),
            ..self
        }
    }

    /// Grants a tool.
    pub fn tool(
        mut self,
        name: impl Into<String>,
        answer: impl FnMut(&Value) -> Result<Value> + 'static,
    ) -> Self {
        self.tools.insert(name.into(), Box::new(answer));
        self
    }

    /// Runs `harness`, and answers the host calls that it makes on this thread.
    pub fn serve<T>(&mut self, harness: impl FnOnce() -> T) -> T {
        /// Swaps this host and the thread's host back when it is dropped, even in a panic.
        struct Turn<'a>(&'a mut FakeHost);
        impl Drop for Turn<'_> {
            fn drop(&mut self) {
                SERVING.with_borrow_mut(|serving| std::mem::swap(serving, self.0));
            }
        }
        SERVING.with_borrow_mut(|serving| std::mem::swap(serving, self));
        let _turn = Turn(self);
        harness()
    }
}

pub(crate) mod host {
    use super::*;

    fn ask<Request, Answer>(
        answers: Option<&mut Answers<Request, Answer>>,
        request: &Request,
        what: &str,
    ) -> Result<Answer> {
        answers.map_or_else(
            || Err(Error::Denied(format!("no `FakeHost` is serving {what}"))),
            |answer| answer(request),
        )
    }

    pub fn chat(chat: Chat) -> Result<Reply> {
        SERVING.with_borrow_mut(|host| {
            host.chats.push(chat.clone());
            let is_granted = match &host.roles {
                Some(roles) => roles.contains(&chat.model),
                None => BUILT_IN_ROLES.contains(&chat.model.as_str()),
            };
            if !is_granted {
                let role = &chat.model;
                return Err(Error::Denied(format!("the model `{role}` is not granted")));
            }
            faults::check_chat(&chat)?;
            ask(host.model.as_mut(), &chat, "a model")
        })
    }

    pub fn chat_many(chats: Vec<Chat>) -> Vec<Result<Reply>> {
        chats.into_iter().map(chat).collect()
    }

    pub fn run(run: Run) -> Result<Ran> {
        SERVING.with_borrow_mut(|host| {
            host.runs.push(run.clone());
            faults::check_solver(&run)?;
            ask(host.solver.as_mut(), &run, "solvers")
        })
    }

    pub fn tool(name: &str, args: Value) -> Result<Value> {
        SERVING.with_borrow_mut(|host| {
            host.tool_calls.push((name.into(), args.clone()));
            if !args.is_object() {
                return Err(Error::Invalid(
                    "a tool's arguments are a JSON object".into(),
                ));
            }
            ask(
                host.tools.get_mut(name),
                &args,
                &format!("the tool `{name}`"),
            )
        })
    }

    pub fn note(text: String) {
        SERVING.with_borrow_mut(|host| host.notes.push(text));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Status;

    #[test]
    fn every_call_is_answered_and_recorded() {
        let mut host = FakeHost::new()
            .replies(["a", "b"])
            .solver(|run| Ok(Ran::new(Status::Ok, &run.stdin)))
            .tool("double", |args| {
                Ok(json!(args["n"].as_i64().map(|n| 2 * n)))
            });
        host.serve(|| {
            assert_eq!(crate::complete_many(["1", "2"]).unwrap(), ["a", "b"]);
            assert_eq!(Run::wasi(b"\0asm").stdin("in").send().unwrap().stdout, "in");
            assert_eq!(crate::tool("double", json!({ "n": 2 })), Ok(4));
            assert!(matches!(
                crate::tool::<String>("double", json!({ "n": 2 })),
                Err(Error::Failed(_))
            ));
            assert!(matches!(
                crate::tool::<Value>("shell", json!({})),
                Err(Error::Denied(_))
            ));
            crate::note("done");
        });
        assert_eq!(
            (
                host.chats.len(),
                &*host.runs[0].source,
                host.tool_calls.len()
            ),
            (2, "AGFzbQ==", 3)
        );
        assert_eq!(host.notes, ["done"]);
    }
}
