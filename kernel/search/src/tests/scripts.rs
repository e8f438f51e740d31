//! What the fake models say.

use coevo_core::abi::Finish;
use coevo_core::hash;
use coevo_core::service::model::Request;
use serde_json::{Value, json};

/// A policy that mostly appends a number, and sometimes fails to.
pub fn guess(request: &Request) -> (String, Finish) {
    let draw = hash::seed(request.seed, &hash::of(&request.adapter));
    let prompt = &request.messages[0].content;
    let text = match draw % 8 {
        _ if prompt.contains("describe the mechanism") => "It knows numbers.".into(),
        _ if request
            .prefill
            .as_ref()
            .is_some_and(|prefill| prefill.contains("Directive:")) =>
        {
            " Add one.".into()
        }
        _ if prompt.contains("Action:") => {
            format!(
                "Action: {}\nDonor: 1\nDirective: Add one.",
                ["keep", "revise", "crossover"][draw as usize % 3]
            )
        }
        _ if prompt.contains("Adopt NUMBER") => {
            format!("Adopt {}: it helps\nReject 3: it does not", 1 + draw % 2)
        }
        _ if prompt.contains("Keep NUMBER") => "Keep 1, 2: Join them.\nKeep 3: Go on.".into(),
        _ if prompt.contains("Proposal NUMBER") => "Proposal 1: same as 1\nProposal 2: new".into(),
        _ if prompt.contains("You advise") && request.prefill.is_none() => {
            format!(
                "Idea: Try {}.\nIdea: Try {}.\nChoice: 1\nExperiment: Add a number.",
                draw % 50,
                draw % 70
            )
        }
        0 => "(".into(),
        1 => return ("1".into(), Finish::Length),
        _ => format!("{},", draw / 8 % 20),
    };
    (text, Finish::Stop)
}

/// How many replies the model has given in the conversation of `request`.
pub fn turn(request: &Request) -> usize {
    let messages = request.messages.iter();
    messages.filter(|m| m.role == "assistant").count()
}

/// An agent that appends a number, and reads every line of its files that names a split.
pub fn curious_agent(request: &Request) -> Vec<(&'static str, Value)> {
    let number = hash::seed(request.seed, &hash::of(&request.adapter)) % 20;
    match turn(request) {
        0 => vec![
            ("edit", json!({"new": format!("{number},")})),
            ("try", json!({})),
            ("search", json!({"pattern": "-(validation|test)"})),
            ("search", json!({"pattern": "-train"})),
        ],
        _ => vec![("submit", json!({"summary": "Added a number."}))],
    }
}
