//! A client: it edits the broadcast harness on its own shard, and sees nothing else.

use std::collections::BTreeMap;

use coevo_core::Result;
use coevo_core::abi::Status;
use coevo_core::evaluate::Evaluation;
use coevo_core::service::verifier::{Item, Verdict};
use coevo_core::text::cut;
use futures::future::try_join_all;
use rand::seq::{IndexedRandom, SliceRandom};
use serde_json::{Value, json};

use super::changes::{Addition, added_lines, appended, diff};
use super::gate::Flips;
use super::shards::Shard;
use crate::edit::Format;
use crate::prompt::{Case, View, render};
use crate::propose::Child;
use crate::record::Outcome;
use crate::speech::{choice, fields, sentence};
use crate::training::Policy;
use crate::{Node, Search};

const STANCES: [&str; 3] = ["repair", "hypothesis", "audit"];

/// The shortest text of an item that counts as a quotation.
const QUOTATION_BYTES: usize = 12;

/// A harness as a client knows it.
#[derive(Clone)]
pub(super) struct Version {
    /// Its score is from the shard.
    pub node: Node,
    pub evaluation: Evaluation,
    /// The `append` edits that led to it.
    pub additions: Vec<Addition>,
}

pub(super) struct Client<'a> {
    search: &'a Search,
    /// Counts from 1.
    pub number: usize,
    pub shard: &'a Shard,
    /// The global harness of this round.
    pub broadcast: Version,
    /// The harness that the round began with, then each valid child.
    observed: Vec<Version>,
    /// The place in `observed` of each branch's head.
    branches: Vec<usize>,
}

impl<'a> Client<'a> {
    /// Begins a round by running `global` on the shard. The branches grow from `warm`, if given.
    pub async fn begin(
        search: &'a Search,
        number: usize,
        shard: &'a Shard,
        global: &Node,
        warm: Option<Version>,
    ) -> Result<Self> {
        let evaluation = search
            .services
            .evaluator
            .evaluate(&global.harness, &shard.items)
            .await?;
        // Where an item fails and the task has no range, any child with a score is better.
        let score = evaluation.score();
        let fitness = score.map_or(f64::MIN, |score| search.manifest().direction.fitness(score));
        let node = Node {
            score: score.unwrap_or(global.score),
            fitness,
            metrics: evaluation.metrics(),
            ..global.clone()
        };
        let broadcast = Version {
            node,
            evaluation,
            additions: Vec::new(),
        };
        let observed = vec![warm.unwrap_or_else(|| broadcast.clone())];
        Ok(Self {
            search,
            number,
            shard,
            broadcast,
            observed,
            branches: vec![0; search.settings.evolvenet.branches],
        })
    }

    /// One edit for each id, of the branch with its place. Gives the children scored on the shard.
    pub async fn edit(&self, ids: Vec<u64>, round: u64) -> Result<Vec<Child>> {
        let drafts = ids
            .into_iter()
            .enumerate()
            .map(|(branch, id)| self.draft(id, round, branch));
        self.search
            .score_all(try_join_all(drafts).await?, &self.shard.items)
            .await
    }

    async fn draft(&self, id: u64, round: u64, branch: usize) -> Result<Child> {
        let (search, settings) = (self.search, &self.search.settings.evolvenet);
        let head = self.branches[branch];
        let mut view = self.view(&self.observed[head], &id.to_string()).await?;

        let stance = settings
            .stances
            .then_some(STANCES[(self.number - 1 + branch) % STANCES.len()]);
        let brief = json!({
            "stance": stance, "specialist": settings.specialist, "domains": self.shard.domains,
            "share_items": settings.share_items,
        });
        let directive = render(include_str!("../../prompts/evolvenet/stance.j2"), &brief)?;
        view.directive = sentence(&directive.replace('\n', " "));
        let others = (0..self.observed.len())
            .filter(|other| *other != head && self.branches.contains(other));
        let others = self.compared(&self.observed[head], others, &id.to_string())?;
        view.context = render(
            include_str!("../../prompts/evolvenet/branches.j2"),
            &json!({"versions": others}),
        )?;

        let mut child = search.draft(search.order(id, &view)?).await?;
        if !settings.share_items
            && child.record.outcome.is_valid()
            && self.quotes_an_item(&child)?
        {
            child.reject(
                Outcome::Rejected,
                "it quotes an item of the shard, and `share_items` is false",
            );
        }
        let details = [
            ("round", json!(round)),
            ("client", json!(self.number)),
            ("branch", json!(branch + 1)),
        ];
        child
            .record
            .details
            .extend(details.map(|(key, value)| (key.into(), value)));
        child.record.details.extend([
            ("stage".into(), "client".into()),
            ("stance".into(), stance.into()),
        ]);
        Ok(child)
    }

    /// A valid child becomes the head of its branch, even if it is worse.
    pub fn grow(&mut self, branch: usize, child: Child) {
        let Some(node) = self.search.node(&child) else {
            return;
        };
        let head = &self.observed[self.branches[branch]];
        let mut additions = head.additions.clone();
        if self.search.settings.edit == Format::Append
            && let Some((place, text)) = appended(&head.node.harness, &node.harness)
        {
            let Flips { fixed, broke, .. } = self.flips(&head.evaluation, &child.evaluation);
            additions.push(Addition {
                text,
                place,
                clients: vec![self.number],
                fixed: fixed.len(),
                broke: broke.len(),
            });
        }
        self.branches[branch] = self.observed.len();
        self.observed.push(Version {
            node,
            evaluation: child.evaluation,
            additions,
        });
    }

    /// The harness to send back: the best of all that were observed. Of equals, the earliest new one wins.
    pub async fn choose(&self, policy: &Policy<'_>, round: u64) -> Result<Version> {
        let (incoming, new) = (&self.observed[0], &self.observed[1..]);
        if self.search.settings.evolvenet.supervised || new.is_empty() {
            let better =
                |best: &'_ Version, next: &'_ Version| next.node.fitness > best.node.fitness;
            let best = new
                .iter()
                .chain([incoming])
                .reduce(|best, next| if better(best, next) { next } else { best });
            return Ok(best.unwrap_or(incoming).clone());
        }
        let judged = self
            .judge(policy, &format!("judge/{round}/{}", self.number))
            .await?;
        Ok(judged
            .and_then(|place| self.observed.get(place))
            .unwrap_or(incoming)
            .clone())
    }

    /// The place of the harness whose traces the policy likes best.
    async fn judge(&self, policy: &Policy<'_>, label: &str) -> Result<Option<usize>> {
        let (search, incoming) = (self.search, &self.observed[0]);
        let mut view = self.view(incoming, label).await?;
        view.extra.insert(
            "versions".into(),
            self.compared(incoming, 1..self.observed.len(), label)?
                .into(),
        );
        let messages = search.messages(include_str!("../../prompts/evolvenet/judge.j2"), &view)?;
        if policy.is_local() {
            let numbers: Vec<_> = (0..self.observed.len())
                .map(|number| format!(" {number}"))
                .collect();
            let options = policy.weigh(&messages, "Choice:", &numbers).await?;
            return Ok(options
                .and_then(|options| options.draw(&mut search.rng(label)))
                .map(|(place, _)| place));
        }
        let said = search
            .say(messages, None, 0, None, label)
            .await?
            .filter(|said| !said.truncated);
        Ok(said.and_then(|said| choice(&fields(said.text(), &["choice"]))))
    }

    /// What `new` does to the items of the shard. An unsupervised client cannot tell.
    pub fn flips(&self, old: &Evaluation, new: &Evaluation) -> Flips {
        match self.search.settings.evolvenet.supervised {
            true => Flips::between(old, new, self.search.manifest().direction),
            false => Flips::default(),
        }
    }

    async fn view(&self, version: &Version, label: &str) -> Result<View> {
        let search = self.search;
        if search.settings.evolvenet.supervised {
            // The shuffle breaks ties, so that each edit sees other failures.
            let mut items = self.shard.items.clone();
            items.shuffle(&mut search.rng(&format!("cases/{label}")));
            return search.view_on(&version.node, &items, label).await;
        }
        let cases = self.cases(version, &self.draw(label), search.settings.prompt.bytes)?;
        let failures = cases.iter().filter(|case| !case.correct).cloned().collect();
        let view = search.view_on(&version.node, &[], label).await?;
        Ok(View {
            score: None,
            metrics: BTreeMap::new(),
            cases,
            failures,
            ..view
        })
    }

    /// The observed versions at `places`, each as its difference from `base` and its results.
    fn compared(
        &self,
        base: &Version,
        places: impl Iterator<Item = usize>,
        label: &str,
    ) -> Result<Vec<Value>> {
        let versions: Vec<_> = places.map(|place| &self.observed[place]).collect();
        let room = self.search.settings.prompt.bytes / versions.len().max(1);
        let supervised = self.search.settings.evolvenet.supervised;
        let shown = versions.into_iter().map(|version| {
            let (diff, cases) =
                (diff(&base.node.harness, &version.node.harness), self.cases(version, &self.draw(label), room)?);
            Ok(json!({"diff": cut(&diff, room), "score": supervised.then_some(version.node.score), "cases": cases}))
        });
        shown.collect()
    }

    /// The places of a few items, drawn without regard to their verdicts.
    pub fn draw(&self, label: &str) -> Vec<usize> {
        let places: Vec<_> = (0..self.shard.items.len()).collect();
        let mut rng = self.search.rng(&format!("cases/{label}"));
        places
            .sample(&mut rng, self.search.settings.prompt.cases)
            .copied()
            .collect()
    }

    /// What `version` did on the items at `places`, in about `room` bytes.
    pub fn cases(&self, version: &Version, places: &[usize], room: usize) -> Result<Vec<Case>> {
        let room = room / places.len().max(1);
        let case = |place: &usize| {
            let (item, verdict) = (
                &self.shard.items[*place],
                &version.evaluation.verdicts[*place],
            );
            if self.search.settings.evolvenet.supervised {
                return self.search.case(item, verdict, room);
            }
            // Why a guest crashed is part of its trace. Whatever the scorer said is not.
            let ran = verdict.status == Status::Ok;
            let crashed = !ran && verdict.status != Status::InvalidOutput;
            let feedback = if crashed {
                verdict.feedback.clone()
            } else {
                String::new()
            };
            let unjudged = Verdict {
                score: None,
                feedback,
                artifacts: BTreeMap::new(),
                ..verdict.clone()
            };
            Ok(Case {
                correct: ran,
                answer: Value::Null,
                ..self.search.case(item, &unjudged, room)?
            })
        };
        places.iter().map(case).collect()
    }

    /// Whether `child` adds to its parent the whole of a text that is peculiar to one item.
    fn quotes_an_item(&self, child: &Child) -> Result<bool> {
        let Some((parent, harness)) = child.parent.as_ref().zip(child.harness.as_ref()) else {
            return Ok(false);
        };
        let added = plain(&added_lines(&parent.harness, harness).join(" "));
        let mut counts = BTreeMap::<String, usize>::new();
        for item in &self.shard.items {
            self.texts(item)?
                .into_iter()
                .for_each(|text| *counts.entry(text).or_default() += 1);
        }
        Ok(counts.iter().any(|(text, count)| {
            *count == 1 && text.len() >= QUOTATION_BYTES && added.contains(text)
        }))
    }

    /// The strings that the client can see of `item`, but for its domain.
    fn texts(&self, item: &Item) -> Result<Vec<String>> {
        let shown = self.search.services.evaluator.verifier().show(item)?;
        let (mut values, mut texts): (Vec<_>, _) = (
            shown.input.into_iter().chain(shown.answer).collect(),
            Vec::new(),
        );
        while let Some(value) = values.pop() {
            match value {
                Value::String(text) if Some(&text) != item.domain.as_ref() => {
                    texts.push(plain(&text))
                }
                Value::Array(parts) => values.extend(parts),
                Value::Object(fields) => values.extend(fields.into_values()),
                _ => {}
            }
        }
        texts.sort();
        texts.dedup();
        Ok(texts)
    }
}

/// The letters and digits of `text` in lower case, which quoting and escaping leave as they are.
fn plain(text: &str) -> String {
    text.replace("\\n", "")
        .chars()
        .filter(|c| c.is_alphanumeric())
        .flat_map(char::to_lowercase)
        .collect()
}
