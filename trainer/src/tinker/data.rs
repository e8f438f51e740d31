//! A training step as the API takes it: sequences, with a factor in the loss for each token.
//!
//! The API's losses are sums over all tokens. So coevo's averages are in the factors, and a token of
//! a prompt has the factor 0.

use coevo_core::Result;
use coevo_core::service::trainer::Objective;
use serde_json::{Value, json};

use super::helper::malformed;
use crate::train::objective::token_loss;
use crate::train::{Trajectory, Weighting};

/// How a server combines the losses of tokens.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reduction {
    /// It adds them all, as the API's documentation says.
    Sum,
    /// It averages over each sequence and then over the sequences, as SkyRL's JAX back end does.
    Mean,
}

/// One sequence, which holds one turn or several.
struct Datum {
    tokens: Vec<u32>,
    targets: Vec<Target>,
}

/// A token that carries a loss.
struct Target {
    /// Its index among the tokens that are predicted, which are all but the first.
    position: usize,
    weighting: Weighting,
    /// Unset where the probability ratio is 1, or the objective has none.
    old_logprob: Option<f32>,
}

impl Datum {
    fn has_ratios(&self) -> bool {
        self.targets.iter().any(|it| it.old_logprob.is_some())
    }

    fn inputs(&self) -> &[u32] {
        &self.tokens[..self.tokens.len() - 1]
    }

    /// Whether `turn` comes after this sequence, and can go into it.
    fn is_continued_by(&self, turn: &Trajectory, has_ratios: bool) -> bool {
        has_ratios == self.has_ratios() && turn.tokens[..turn.prompt_len].starts_with(&self.tokens)
    }

    /// A number for each predicted token: `of_target` for a target, and 0 for any other.
    fn spread(&self, of_target: impl Fn(&Target) -> f64) -> Vec<f32> {
        let mut values = vec![0.0; self.inputs().len()];
        for target in &self.targets {
            values[target.position] = of_target(target) as f32;
        }
        values
    }
}

/// What a step's loss came to.
#[derive(Default)]
pub struct Loss {
    pub value: f64,
    /// The tokens that carry it.
    pub tokens: u64,
    /// It is false if every token was clipped.
    pub has_gradient: bool,
}

pub struct StepData {
    objective: Objective,
    data: Vec<Datum>,
}

impl StepData {
    /// A turn whose prompt starts with the turn before it shares that one's sequence, so that the
    /// conversation is paid for once.
    pub fn new(objective: Objective, turns: Vec<Trajectory>) -> Self {
        let mut data = Vec::<Datum>::new();
        for turn in turns.into_iter().filter(|turn| !turn.scored().is_empty()) {
            let is_clipped = objective != Objective::Supervised;
            let old_logprobs = turn.old_logprobs.as_ref().filter(|_| is_clipped);
            let earlier = data.pop_if(|last| last.is_continued_by(&turn, old_logprobs.is_some()));
            let mut targets = earlier.map(|datum| datum.targets).unwrap_or_default();
            targets.extend((0..turn.scored().len()).map(|index| Target {
                position: turn.prompt_len - 1 + index,
                weighting: turn.weighting,
                old_logprob: old_logprobs.map(|logprobs| logprobs[index]),
            }));
            let tokens = turn.tokens;
            data.push(Datum { tokens, targets });
        }
        Self { objective, data }
    }

    pub fn is_empty(&self) -> bool {
        self.data.is_empty()
    }

    /// The tokens that the server reads, and charges for.
    pub fn tokens(&self) -> u64 {
        self.data.iter().map(|it| it.inputs().len() as u64).sum()
    }

    /// The `data` of the helper's `train`.
    pub fn for_server(&self, reduction: Reduction) -> Vec<Value> {
        let encode = |datum| self.encode(datum, reduction);
        self.data.iter().map(encode).collect()
    }

    fn encode(&self, datum: &Datum, reduction: Reduction) -> Value {
        let divisor = match reduction {
            Reduction::Sum => 1,
            Reduction::Mean => datum.inputs().len() * self.data.len(),
        };
        let factors = datum.spread(|target| {
            let Weighting { weight, advantage } = target.weighting;
            let is_supervised = self.objective == Objective::Supervised;
            let advantage = if is_supervised { 1.0 } else { advantage };
            weight * advantage * divisor as f64
        });
        let clipped = |name: &str, low: f64, high: f64| {
            let logprobs = datum.spread(|target| target.old_logprob.unwrap_or(0.0).into());
            json!({
                "tokens": datum.tokens,
                "loss": name,
                "config": { "clip_low_threshold": low, "clip_high_threshold": high },
                "inputs": { "advantages": factors, "logprobs": logprobs },
            })
        };
        match (self.objective, reduction) {
            (Objective::Clipped { low, high, .. }, _) if datum.has_ratios() => {
                clipped("ppo", 1.0 - low, 1.0 + high)
            }
            // At a ratio of 1, the clipped loss has the gradient of a weighted cross-entropy.
            (_, Reduction::Sum) => cross_entropy(&datum.tokens, &factors),
            // Such a server divides a cross-entropy by the sum of its weights. CISPO with the ratio
            // held at 1 is the same loss, and its factors are not divided away.
            (_, Reduction::Mean) => clipped("cispo", 1.0, 1.0),
        }
    }

    /// The loss, from the `logprobs` that the server computed for each sequence.
    pub fn loss(&self, logprobs: &[Vec<Option<f32>>]) -> Result<Loss> {
        let lengths = self.data.iter().map(|datum| datum.inputs().len());
        if !lengths.eq(logprobs.iter().map(Vec::len)) {
            return Err(malformed("forward_backward"));
        }
        let mut loss = Loss::default();
        for (datum, logprobs) in self.data.iter().zip(logprobs) {
            for target in &datum.targets {
                let logprob = logprobs[target.position].unwrap_or(f32::NAN);
                let old = target.old_logprob.unwrap_or(logprob);
                let part = token_loss(self.objective, target.weighting, logprob.into(), old.into());
                loss.value += if logprob.is_nan() {
                    f64::NAN
                } else {
                    part.value
                };
                loss.tokens += 1;
                loss.has_gradient |= part.slope != 0.0;
            }
        }
        Ok(loss)
    }
}

/// A sequence with one of the `weights` for each token but the first.
pub fn cross_entropy(tokens: &[u32], weights: &[f32]) -> Value {
    json!({
        "tokens": tokens,
        "loss": "cross_entropy",
        "config": null,
        "inputs": { "weights": weights },
    })
}

#[cfg(test)]
mod tests {
    use coevo_core::service::trainer::Average;

    use super::*;

    const CLIPPED: Objective = Objective::Clipped {
        low: 0.25,
        high: 0.5,
        average: Average::Tokens,
    };

    /// Its last token is the reply.
    fn turn(tokens: &[u32], old_logprob: Option<f32>) -> Trajectory {
        Trajectory {
            tokens: tokens.into(),
            prompt_len: tokens.len() - 1,
            old_logprobs: old_logprob.map(|logprob| vec![logprob]),
            temperature: 1.0,
            weighting: Weighting {
                weight: 0.25,
                advantage: -2.0,
            },
        }
    }

    #[test]
    fn turns_share_a_sequence_only_if_one_continues_the_other() {
        let first = turn(&[1, 2], Some(-1.0));
        let second = turn(&[1, 2, 3, 4], Some(-2.0));
        let rewritten = turn(&[1, 9, 3, 4, 5, 6], Some(-3.0));
        let step = StepData::new(CLIPPED, vec![first, second, rewritten]);
        assert_eq!(step.tokens(), 3 + 5);
        let expected = json!({
            "tokens": [1, 2, 3, 4],
            "loss": "ppo",
            "config": {"clip_low_threshold": 0.75, "clip_high_threshold": 1.5},
            "inputs": {"advantages": [-0.5, 0.0, -0.5], "logprobs": [-1.0, 0.0, -2.0]},
        });
        assert_eq!(step.for_server(Reduction::Sum)[0], expected);
    }

    #[test]
    fn a_turn_that_was_not_sampled_is_a_weighted_cross_entropy() {
        let turns = vec![turn(&[1, 2], Some(-1.0)), turn(&[1, 2, 3, 4], None)];
        let step = StepData::new(CLIPPED, turns);
        let summed = &step.for_server(Reduction::Sum)[1];
        assert_eq!(*summed, cross_entropy(&[1, 2, 3, 4], &[0.0, 0.0, -0.5]));

        // The server will divide by three tokens and by two sequences.
        let averaged = &step.for_server(Reduction::Mean)[1];
        assert_eq!(averaged["loss"], "cispo");
        assert_eq!(averaged["inputs"]["advantages"], json!([0.0, 0.0, -3.0]));
    }

    #[test]
    fn a_clipped_token_has_a_loss_and_no_gradient() {
        let step = StepData::new(CLIPPED, vec![turn(&[1, 2], Some(-1.0))]);
        let loss = step.loss(&[vec![Some(-5.0)]]).unwrap();
        assert_eq!(loss.value, 0.25 * 2.0 * 0.75);
        assert!(!loss.has_gradient);
        assert!(step.loss(&[vec![None]]).unwrap().value.is_nan());
        assert!(step.loss(&[vec![]]).is_err());
    }
}
