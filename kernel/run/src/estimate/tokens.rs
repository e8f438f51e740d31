//! The sizes of requests and replies, from the sizes of the texts that go into them.
//! `docs/estimate.md` lists these assumptions.

use coevo_search::estimate::{Conversations, Estimate, HarnessCalls, Purpose, Range};

use crate::Task;
use crate::task::is_trainable;

/// From plain English to dense code.
const TOKENS_PER_BYTE: Range = Range {
    low: 1.0 / 5.0,
    high: 1.0 / 3.0,
};
/// The most that edits are taken to add to a harness, and so to its prompts.
const GROWTH_BYTES: f64 = 2000.0;
/// A harness is taken to send at least this much of an item, or all of a shorter one.
const LEAST_SENT_BYTES: f64 = 1000.0;
/// The longest replies on average, where nothing sets `max_tokens`: to a harness or a scorer, and
/// to the search.
const ITEM_REPLY_TOKENS: f64 = 1000.0;
const SEARCH_REPLY_TOKENS: f64 = 4000.0;
/// The most that follows a reply in a conversation: a complaint, or what an agent's tools answer.
const ANSWER_TOKENS: f64 = 2000.0;
/// About the size of a judge's instructions and of the reference answer.
const JUDGE_WORDING_BYTES: f64 = 1500.0;
/// A judge is asked again if it gives no verdict, and not at all about an empty output.
const JUDGE_CALLS: Range = Range {
    low: 0.0,
    high: 2.0,
};

/// Some requests to one role's models.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Requests {
    pub calls: Range,
    pub input_tokens: Range,
    pub output_tokens: Range,
    pub trained_tokens: Range,
}

impl Requests {
    /// One call. Its reply has at least a token.
    fn one(input_tokens: Range, most_output_tokens: f64) -> Self {
        Self {
            calls: Range::exactly(1.0),
            input_tokens,
            output_tokens: Range::new(most_output_tokens.min(1.0), most_output_tokens),
            trained_tokens: Range::default(),
        }
    }

    /// These requests, where a server may train on each once.
    pub fn trained(mut self) -> Self {
        self.trained_tokens = Range::up_to(self.input_tokens.high + self.output_tokens.high);
        self
    }

    pub fn add(&mut self, other: Self) {
        self.calls += other.calls;
        self.input_tokens += other.input_tokens;
        self.output_tokens += other.output_tokens;
        self.trained_tokens += other.trained_tokens;
    }

    pub fn times(self, count: Range) -> Self {
        Self {
            calls: self.calls * count,
            input_tokens: self.input_tokens * count,
            output_tokens: self.output_tokens * count,
            trained_tokens: self.trained_tokens * count,
        }
    }

    /// These requests with their high figures lowered alike, to `limit` tokens in all.
    fn within(mut self, limit: f64) -> Self {
        let most = self.input_tokens.high + self.output_tokens.high;
        if most > limit {
            let share = limit / most;
            self.input_tokens = self.input_tokens.at_most(share * self.input_tokens.high);
            self.output_tokens = self.output_tokens.at_most(share * self.output_tokens.high);
        }
        self
    }
}

/// `turns` calls, each of which repeats the one before it with `added_tokens` more.
fn conversation(turns: Range, mut first: Requests, added_tokens: f64) -> Requests {
    let mean_earlier_turns = (turns.high - 1.0).max(0.0) / 2.0;
    first.input_tokens.high += mean_earlier_turns * added_tokens;
    first.times(turns)
}

/// The most calls for an item. An edit may add the first one.
pub(super) fn most_calls(calls: HarnessCalls) -> f64 {
    calls.count.high.max(1.0)
}

/// What a harness asks of `role` on an item with `input_bytes`.
pub(super) fn of_harness(
    task: &Task,
    role: &str,
    calls: HarnessCalls,
    input_bytes: f64,
) -> Requests {
    let limits = &task.file.limits;
    let mut count = Range::new(calls.count.low, most_calls(calls)).at_most(limits.calls as f64);
    // The calls may all go to another of the granted models.
    if task.file.grants.models.len() > 1 {
        count.low = 0.0;
    }
    let source_bytes: usize = task.snapshot.harness.files.values().map(String::len).sum();
    let bytes = Range::new(
        input_bytes.min(LEAST_SENT_BYTES),
        input_bytes + source_bytes as f64 + GROWTH_BYTES,
    );
    let reply = harness_reply_tokens(task, role, calls);
    let first = Requests::one(bytes * TOKENS_PER_BYTE, reply);
    conversation(count, first, reply).within(limits.tokens as f64)
}

fn harness_reply_tokens(task: &Task, role: &str, calls: HarnessCalls) -> f64 {
    match calls.max_tokens {
        Some(asked) => asked as f64 + reasoning_tokens(task, role),
        None => max_tokens(task, role, ITEM_REPLY_TOKENS, ITEM_REPLY_TOKENS),
    }
}

/// What a scorer asks of the judge `role` on an item with `input_bytes`.
pub(super) fn of_judge(task: &Task, role: &str, calls: HarnessCalls, input_bytes: f64) -> Requests {
    let mut input = Range::up_to(input_bytes + JUDGE_WORDING_BYTES) * TOKENS_PER_BYTE;
    input.high += harness_reply_tokens(task, "executor", calls);
    let reply = max_tokens(task, role, ITEM_REPLY_TOKENS, ITEM_REPLY_TOKENS);
    conversation(JUDGE_CALLS, Requests::one(input, reply), reply)
}

/// What the search asks of a role in all of `conversations`.
pub(super) fn of_conversations(
    task: &Task,
    work: &Estimate,
    conversations: &Conversations,
) -> Requests {
    let program = work.program_bytes + GROWTH_BYTES;
    let mut bytes = work.prompt_bytes;
    bytes.high += GROWTH_BYTES + conversations.other_programs * program;
    let reply = search_reply_tokens(task, conversations);
    let first = Requests::one(bytes * TOKENS_PER_BYTE, reply);
    let turns = Range::new(1.0, conversations.most_turns);
    let mut each = conversation(turns, first, reply + ANSWER_TOKENS);
    if conversations.purpose == Purpose::Agent {
        // The last turn begins below the limit, and is at most the whole conversation.
        let last_turn = first.input_tokens.high + turns.high * (reply + ANSWER_TOKENS);
        each = each.within(task.file.search.agent_limits().tokens as f64 + last_turn);
    }
    each.times(conversations.count)
}

fn search_reply_tokens(task: &Task, conversations: &Conversations) -> f64 {
    let own_limit = match conversations.purpose {
        Purpose::Edit | Purpose::Agent => task.file.search.prompt.max_tokens,
        Purpose::Advice { local_tokens } => task.trainable_policy().map(|_| local_tokens),
        // A server samples one token after the option that it scores.
        Purpose::Weighing => return 1.0,
    };
    let local = task.recipe.defaults.local_sampling.max_tokens.into();
    match own_limit {
        Some(limit) => f64::from(limit) + reasoning_tokens(task, conversations.role),
        None => max_tokens(task, conversations.role, local, SEARCH_REPLY_TOKENS),
    }
}

/// The largest `max_tokens` among the models of `role`, with room to reason. A model that has none
/// counts as `local` or as `remote`.
fn max_tokens(task: &Task, role: &str, local: f64, remote: f64) -> f64 {
    let mut most = 0.0;
    for model in task.models(role) {
        let unset = if is_trainable(&model) { local } else { remote };
        most = model.max_tokens.map_or(unset, f64::from).max(most);
    }
    most + reasoning_tokens(task, role)
}

fn reasoning_tokens(task: &Task, role: &str) -> f64 {
    let models = task.models(role).into_iter();
    let most = models.filter_map(|model| model.reasoning_tokens).max();
    most.unwrap_or(0).into()
}
