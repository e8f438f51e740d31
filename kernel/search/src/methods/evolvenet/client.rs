//! A client: it edits the broadcast harness on its own shard, and sees nothing else.
//!
//! An unsupervised client has no scores or answers either. The policy chooses for it by the traces.

use coevo_core::Result;
use coevo_core::evaluate::Evaluation;
use coevo_core::text::cut;
use futures::future::try_join_all;
use rand::seq::{IndexedRandom, SliceRandom};
use serde_json::{Value, json};

use super::changes::Addition;
use super::gate::Flips;
use super::quotation::quotes_an_item;
use super::shards::Shard;
use super::{EvolveNet, Settings};
use crate::edit::{Format, unified_diff};
use crate::excerpt::Seen;
use crate::prompt::{Case, View};
use crate::record::Outcome;
use crate::reply::{choice, fields, sentence};
use crate::search::{
    AdviceRequest, Attempts, Child, ItemResult, Node, Policy, Scope, Search, numbered_options,
};

/// The attitudes that edits take in turn. The prompt `evolvenet/stance` puts each into words.
const STANCES: [&str; 3] = ["repair", "hypothesis", "audit"];

/// A harness as a client knows it.
#[derive(Clone)]
pub(super) struct Version {
    /// Its score is from the shard.
    pub node: Node,
    pub evaluation: Evaluation,
    /// The `append` edits that led to it.
    pub additions: Vec<Addition>,
}

/// A client for the length of one round.
pub(super) struct Client<'a> {
    search: &'a Search,
    settings: &'a Settings,
    round: u64,
    /// Counts from 1.
    pub number: usize,
    pub shard: &'a Shard,
    /// Its shard, and its own earlier attempts.
    scope: Scope,
    /// The global harness of this round.
    pub broadcast: Version,
    /// The harness that the round began with, then each valid child.
    versions: Vec<Version>,
    /// The index in `versions` of each branch's head.
    heads: Vec<usize>,
}

impl<'a> Client<'a> {
    /// Runs the global harness on the shard. The branches grow from it, or from `warm_start`.
    pub async fn start(
        net: &EvolveNet<'a>,
        number: usize,
        shard: &'a Shard,
        warm_start: Option<Version>,
    ) -> Result<Self> {
        let search = net.search;
        let evaluation = search.evaluate(&net.global.harness, &shard.items).await?;
        // Where an item fails and the task has no range, any child with a score is better.
        let merit = search.merit_of(&evaluation);
        let node = Node {
            score: merit.map_or(net.global.score, |merit| merit.score),
            fitness: merit.map_or(f64::MIN, |merit| merit.fitness),
            metrics: evaluation.metrics(),
            ..net.global.clone()
        };
        let broadcast = Version {
            node,
            evaluation,
            additions: Vec::new(),
        };
        Ok(Self {
            search,
            settings: net.settings,
            round: net.round,
            number,
            shard,
            scope: Scope {
                items: shard.items.as_slice().into(),
                shows_scores: net.settings.supervised,
                attempts: Attempts::OfGroup(number),
                ..search.scope()
            },
            versions: vec![warm_start.unwrap_or_else(|| broadcast.clone())],
            broadcast,
            heads: vec![0; net.settings.branches],
        })
    }

    /// One edit for each id, of the branch with the same index, scored on the shard.
    pub async fn edit(&self, ids: Vec<u64>) -> Result<Vec<Child>> {
        let branches = ids.into_iter().enumerate();
        let drafts = try_join_all(branches.map(|(branch, id)| self.draft(id, branch))).await?;
        self.search.score_all(drafts, &self.shard.items).await
    }

    async fn draft(&self, id: u64, branch: usize) -> Result<Child> {
        let search = self.search;
        let label = id.to_string();
        let stance = STANCES[(self.number - 1 + branch) % STANCES.len()];
        let stance = self.settings.stances.then_some(stance);

        let head = self.heads[branch];
        let mut view = self.view(&self.versions[head], &label).await?;
        view.directive = self.directive(stance)?;
        view.context = self.other_branches(head, &label)?;
        let mut child = search.draft(search.edit_request(id, &view)?).await?;

        if !self.settings.share_items
            && let Some(harness) = child.valid_harness()
            && quotes_an_item(search, &self.shard.items, &view.node.harness, harness)?
        {
            let reason = "it quotes an item of the shard, and `share_items` is false";
            child.reject(Outcome::Rejected, reason);
        }
        // A client without labels has nothing to gate by.
        if self.settings.supervised {
            search.gate(&mut child);
        }
        child.set_detail("round", self.round);
        child.set_detail("client", self.number);
        child.set_detail("branch", branch + 1);
        child.set_detail("stage", "client");
        child.set_detail("stance", stance);
        Ok(child)
    }

    /// What the client asks of an edit, on one line.
    fn directive(&self, stance: Option<&str>) -> Result<Option<String>> {
        let variables = json!({
            "stance": stance,
            "specialist": self.settings.specialist,
            "domains": self.shard.domains,
            "share_items": self.settings.share_items,
        });
        let lines = self
            .search
            .templates
            .render("evolvenet/stance", &variables)?;
        Ok(sentence(&lines.replace('\n', " ")))
    }

    /// How the heads of the other branches differ from the version at `head`, in words.
    fn other_branches(&self, head: usize, label: &str) -> Result<String> {
        let mut others = Vec::new();
        for (index, version) in self.versions.iter().enumerate() {
            if index != head && self.heads.contains(&index) {
                others.push(version);
            }
        }
        let versions = self.compared(&self.versions[head], &others, label)?;
        let variables = json!({"versions": versions});
        self.search
            .templates
            .render("evolvenet/branches", &variables)
    }

    /// A valid child becomes the head of its branch, even if it is worse.
    pub fn advance(&mut self, branch: usize, child: Child) {
        let Some(node) = self.search.node(&child) else {
            return;
        };
        let head = &self.versions[self.heads[branch]];
        let mut additions = head.additions.clone();
        if self.search.settings.edit == Format::Append
            && let Some(mut addition) = Addition::between(&head.node.harness, &node.harness)
        {
            let flips = self.flips(&head.evaluation, &child.evaluation);
            addition.clients.push(self.number);
            addition.fixed = flips.fixed.len();
            addition.broke = flips.broke.len();
            additions.push(addition);
        }
        self.heads[branch] = self.versions.len();
        self.versions.push(Version {
            node,
            evaluation: child.evaluation,
            additions,
        });
    }

    /// The harness to send back.
    pub async fn choose(&self, policy: &Policy<'_>) -> Result<Version> {
        let incoming = &self.versions[0];
        if self.versions.len() == 1 {
            return Ok(incoming.clone());
        }
        if self.settings.supervised {
            return Ok(self.fittest().clone());
        }
        let judged = self.judge(policy).await?;
        let version = judged.and_then(|index| self.versions.get(index));
        Ok(version.unwrap_or(incoming).clone())
    }

    /// The best version on the shard. Of equals, the earliest new one wins.
    fn fittest(&self) -> &Version {
        let incoming = &self.versions[0];
        let mut best = self.versions.get(1).unwrap_or(incoming);
        for version in self.versions[1..].iter().chain([incoming]) {
            if version.node.fitness > best.node.fitness {
                best = version;
            }
        }
        best
    }

    /// The index of the version whose traces the policy likes best. It may be out of range.
    async fn judge(&self, policy: &Policy<'_>) -> Result<Option<usize>> {
        let search = self.search;
        let label = format!("judge/{}/{}", self.round, self.number);
        let incoming = &self.versions[0];
        let new: Vec<_> = self.versions[1..].iter().collect();
        let mut view = self.view(incoming, &label).await?;
        view.set("versions", self.compared(incoming, &new, &label)?);
        let messages = search.messages(search.templates.text("evolvenet/judge")?, &view)?;

        if search.policy_is_trainable() {
            let options = numbered_options(0..self.versions.len());
            let prefill = search.templates.text("evolvenet/judge-prefill")?;
            let choice = policy.weigh(&messages, prefill, &options).await?;
            let drawn = choice.draw(&mut search.rng(&label));
            return Ok(drawn.map(|drawn| drawn.index));
        }
        let request = AdviceRequest {
            messages,
            ..AdviceRequest::default()
        };
        match search.ask_for_advice(request, &label).await? {
            Ok(reply) if !reply.truncated => Ok(choice(&fields(reply.text(), &["choice"]))),
            _ => Ok(None),
        }
    }

    /// What `new` does to the items of the shard. An unsupervised client cannot tell.
    pub fn flips(&self, old: &Evaluation, new: &Evaluation) -> Flips {
        if self.settings.supervised {
            Flips::between(old, new, self.search.direction())
        } else {
            Flips::default()
        }
    }

    async fn view(&self, version: &Version, label: &str) -> Result<View> {
        let search = self.search;
        if self.settings.supervised {
            // The shuffle breaks ties, so that each edit sees other failures.
            let mut items = self.shard.items.clone();
            items.shuffle(&mut search.rng(&format!("cases/{label}")));
            let viewing = search.view_on(&version.node, &self.scope, &items, label);
            return Ok(View {
                held_out_items: None,
                ..viewing.await?
            });
        }
        let mut view = search.view_without_cases(&version.node, &self.scope, label)?;
        view.score = None;
        view.metrics.clear();
        let drawn = self.draw_items(label);
        let room = search.settings.prompt.bytes;
        let cases = self.cases(version, &drawn, room, &mut search.seen(&view.files))?;
        view.set_cases(cases);
        Ok(view)
    }

    /// Each of `versions` as its difference from `base`, with its results on one draw of items.
    fn compared(&self, base: &Version, versions: &[&Version], label: &str) -> Result<Vec<Value>> {
        let room = self.search.settings.prompt.bytes / versions.len().max(1);
        let drawn = self.draw_items(label);
        let mut seen = self.search.seen(&[]);
        let mut compared = Vec::new();
        for version in versions {
            let diff = unified_diff(&base.node.harness, &version.node.harness);
            compared.push(json!({
                "diff": cut(&diff, room),
                "score": self.settings.supervised.then_some(version.node.score),
                "cases": self.cases(version, &drawn, room, &mut seen)?,
            }));
        }
        Ok(compared)
    }

    /// The indices in the shard of a few items, drawn without regard to their verdicts.
    pub fn draw_items(&self, label: &str) -> Vec<usize> {
        let indices: Vec<_> = (0..self.shard.items.len()).collect();
        let mut rng = self.search.rng(&format!("cases/{label}"));
        let drawn = indices.sample(&mut rng, self.search.settings.prompt.cases);
        drawn.copied().collect()
    }

    /// What `version` did on the shard's items at `indices`, in about `room` bytes.
    pub fn cases(
        &self,
        version: &Version,
        indices: &[usize],
        room: usize,
        seen: &mut Seen,
    ) -> Result<Vec<Case>> {
        let result = |index: &usize| ItemResult {
            item: &self.shard.items[*index],
            verdict: &version.evaluation.verdicts[*index],
        };
        let results: Vec<_> = indices.iter().map(result).collect();
        self.search.cases(&self.scope, &results, room, seen)
    }
}
