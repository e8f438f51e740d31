//! Does what its item says, so that a test can see what a sandbox makes of it. It is the twin
//! of `probe.py`.

use std::collections::BTreeMap;
use std::error::Error;
use std::hash::{BuildHasher, RandomState};
use std::hint::black_box;
use std::time::{Duration, Instant, UNIX_EPOCH};

use coevo::{Chat, Message, ResponseFormat, Run, ToolChoice};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Deserialize)]
struct Item {
    r#do: String,
    with: Value,
    times: Option<usize>,
    #[serde(default)]
    limits: Value,
}

fn attempt(result: std::io::Result<impl Serialize>) -> Value {
    result.map_or_else(
        |error| json!({ "refused": error.to_string() }),
        |done| json!({ "done": done }),
    )
}

/// A case's name as the ABI spells it.
fn word(case: impl std::fmt::Debug) -> String {
    let name = format!("{case:?}");
    let letters = name.chars().take_while(|c| c.is_alphabetic());
    letters
        .map(|c| {
            if c.is_uppercase() {
                format!("-{c}")
            } else {
                c.into()
            }
        })
        .collect::<String>()[1..]
        .to_lowercase()
}

fn call(result: coevo::Result<impl Serialize>) -> Value {
    result.map_or_else(|error| word(error).into(), |done| json!(done))
}

fn converse() -> coevo::Result<Value> {
    let mut chat = Chat::new("1 + 2?").system("Be brief.");
    let first = chat
        .clone()
        .tool("add", "Adds.", json!({ "type": "object" }))
        .send()?;
    let asked = &first.tool_calls[0];
    chat.messages.extend([first.message(), asked.answer("3")]);
    let second = chat
        .max_tokens(7)
        .temperature(0.5)
        .stop("\n")
        .prefill("It is")
        .send()?;
    Ok(json!([
        word(&first.finish),
        asked.name,
        asked.arguments,
        first.usage.input_tokens,
        second.text
    ]))
}

fn ask_with_options() -> coevo::Result<String> {
    let mut question = Message::new("user", "é").image("image/png", [0]);
    question.content += "after";
    let reply = Chat::of([Message::new("developer", "Be brief."), question])
        .top_p(0.5)
        .tool("add", "", json!({}))
        .tool_choice(ToolChoice::Name("add".into()))
        .response_format(ResponseFormat::JsonObject)
        .send()?;
    Ok(reply.text)
}

fn solve(
    Item {
        r#do,
        with,
        times,
        limits,
    }: Item,
) -> Result<Value, Box<dyn Error>> {
    let text = with.as_str().unwrap_or_default();
    let number = with.as_f64().unwrap_or_default();
    let times = 0..times.unwrap_or(1);
    Ok(match r#do.as_str() {
        "echo" => {
            println!("out");
            eprintln!("err");
            with
        }
        "options" => call(ask_with_options()),
        "fail" => return Err("on purpose".into()),
        "panic" => panic!("on purpose"),
        "exit" => std::process::exit(number as i32),
        "spin" => loop {
            black_box(());
        },
        "hoard" => loop {
            black_box(vec![1_u8; 4 << 20].leak());
        },
        "sleep" => {
            let start = Instant::now();
            std::thread::sleep(Duration::from_secs_f64(number));
            start.elapsed().as_secs_f64().into()
        }
        "flood" => loop {
            println!("{}", "x".repeat(1000));
        },
        "bulk" => "x".repeat(number as usize).into(),
        "read" => attempt(std::fs::read_to_string(text)),
        "write" => attempt(std::fs::write(text, "overwritten")),
        "connect" => attempt(std::net::TcpStream::connect(("127.0.0.1", number as u16)).map(drop)),
        "environment" => json!(std::env::vars().collect::<BTreeMap<_, _>>()),
        "chance" => {
            json!([
                RandomState::new().hash_one(0),
                RandomState::new().hash_one(1),
                UNIX_EPOCH.elapsed()?.as_secs_f64()
            ])
        }
        "chat" => times
            .map(|_| {
                call(
                    Chat::new("hello")
                        .model(text)
                        .send()
                        .map(|reply| reply.text),
                )
            })
            .collect(),
        "chat-many" => coevo::complete_many(serde_json::from_value::<Vec<String>>(with)?)?.into(),
        "converse" => converse()?,
        "run" => {
            let mut run = Run::python(text).stdin("2 3").file("data/a.txt", "file");
            [run.fuel, run.memory, run.output] =
                ["fuel", "memory", "output"].map(|name| limits[name].as_u64());
            run.seconds = limits["seconds"].as_f64();
            let ran = times
                .map(|_| run.clone().send())
                .collect::<coevo::Result<Vec<_>>>()?
                .pop()
                .ok_or("no solver ran")?;
            json!([word(ran.status), ran.stdout])
        }
        "tool" => call(coevo::tool::<Value>(text, json!({ "name": "x" }))),
        "note" => json!(coevo::note("n".repeat(number as usize))),
        _ => return Err("no such action".into()),
    })
}

coevo::harness!(solve);
