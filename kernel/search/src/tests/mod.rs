//! Whole searches against fake services.

mod agent;
mod evo2;
mod evolvenet;
mod fakes;
mod gepa;
mod history;
mod many_tasks;
mod outcomes;
mod pacevolve;
mod prompts;
mod recipe;
mod repairs;
mod resume;
mod rewards;
mod screening;
mod scripts;
mod secrecy;
mod steering;
mod thrift;

use coevo_core::abi::Finish;

use self::fakes::World;

#[derive(Clone, Copy)]
struct Scenario {
    /// The lines of `[search]`.
    settings: &'static str,
    /// Whether the policy is a local model.
    local: bool,
}

const fn local(settings: &'static str) -> Scenario {
    Scenario {
        settings,
        local: true,
    }
}

const fn remote(settings: &'static str) -> Scenario {
    Scenario {
        settings,
        local: false,
    }
}

const BEST_OF_N: &str = "method = 'best-of-n'\n";

/// Searches whose course follows from the seed and the replies. Every method belongs here.
const SEARCHES: [Scenario; 11] = [
    local("method = 'evolvenet'\nevolvenet = { clients = 2 }"),
    remote(
        "method = 'evolvenet'
         evolvenet = { clients = 2, branches = 2, local_rounds = 2, warm_start = true }",
    ),
    local(
        "method = 'evolvenet'
         evolvenet = { clients = 2, supervised = false, aggregate = 'select-best' }",
    ),
    local(
        "method = 'pacevolve'
         pacevolve = { group = 3, ideas = 2, patience = 1, pool = 2, summarise_every = 2 }",
    ),
    remote(
        "method = 'pacevolve'
         pacevolve = { group = 3, patience = 1, pool = 2, summarise_every = 2 }",
    ),
    remote("method = 'openevolve'\nopenevolve = { islands = 2, migration_interval = 2 }"),
    local("method = 'evo2'"),
    remote("method = 'evo2'"),
    local("method = 'evo2'\nproposer = 'agent'"),
    remote("method = 'gepa'"),
    remote(BEST_OF_N),
];

/// A search whose course depends on timing too.
const ASYNCHRONOUS: Scenario = remote(
    "method = 'openevolve'
     openevolve = { islands = 2, mode = 'async', async_ratio = 1 }",
);

/// A search that needs items with domains.
const ROUTED: Scenario = remote("method = 'evolvenet'\nevolvenet.aggregate = 'route'");

/// Has every model give this reply.
fn always(reply: &'static str) -> impl FnOnce(&mut World) {
    move |world| world.script = Box::new(move |_| (reply.into(), Finish::Stop))
}

/// One SEARCH/REPLACE block.
fn hunk(old: &str, new: &str) -> String {
    format!("<<<<<<< SEARCH\n{old}\n=======\n{new}\n>>>>>>> REPLACE\n")
}
