//! Counting a search's work before it begins.

use coevo_core::Result;

use super::shards::shards;
use super::{Aggregate, MERGER, Settings};
use crate::estimate::{Counter, Range, Work};
use crate::search::POLICY;

impl Settings {
    pub(super) fn count_work(&self, counter: &Counter<'_>) -> Result<Work> {
        let shards = shards(counter.search, self)?;
        let clients = shards.len() as f64;
        let sizes = shards.iter().map(|shard| shard.items.len() as f64);
        let all_shards: f64 = sizes.clone().sum();
        let largest_shard = sizes.fold(0.0, f64::max);

        let budget = counter.budget();
        let round_edits = clients * self.branches as f64 * self.local_rounds as f64;
        let round_limit = self.rounds.map_or(budget, |rounds| rounds as f64);
        // A round in which no client finds anything has no merge, and any other has up to two.
        let rounds = round_limit.min((budget / round_edits).ceil());
        let mut merges = 0.0;
        if self.aggregate == Aggregate::Merge {
            merges = budget.min(2.0 * round_limit.min((budget / (round_edits + 2.0)).ceil()));
        }
        let edits = Range::new(budget - merges, budget).at_most(rounds * round_edits);

        let cases = counter.search.settings.prompt.cases as f64;
        let shared_items = all_shards.min(clients * cases);
        let of_edit = counter.usual_drafting() + largest_shard;
        let of_merge =
            counter.usual_drafting() + counter.check_items() + counter.validation() + shared_items;
        let validations = match self.aggregate {
            // Only the last round can be left without the budget for a merge.
            Aggregate::Merge => clients,
            Aggregate::SelectBest => rounds * clients,
            Aggregate::Route => rounds * (clients + 1.0),
        };
        let most_runs = rounds * all_shards
            + edits.high * of_edit
            + merges * of_merge
            + validations * counter.validation();

        let mut by_clients = counter.edits(POLICY, edits);
        by_clients.other_programs = self.branches as f64 - 1.0;
        let mut by_merger = counter.edits(MERGER, Range::up_to(merges));
        by_merger.other_programs = clients + 1.0;
        let mut conversations = vec![by_clients, by_merger];
        // A local policy judges by log-probability, and writes no reply.
        if !self.supervised && !counter.trainable {
            conversations.push(counter.advice(Range::up_to(rounds * clients), 0));
        }
        // A merge may weigh each edit's lines as adopted and as rejected, and a judge each version.
        let mut options = 2.0 * merges * round_edits;
        if !self.supervised {
            options += edits.high + rounds * clients;
        }
        conversations.push(counter.weighing(options));
        Ok(Work {
            item_runs: Range::new(counter.first_feedback(all_shards), most_runs),
            conversations,
        })
    }
}
