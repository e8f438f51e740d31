//! The softmax over the vocabulary and its gradient, by the code that sampling uses.

use candle_core::{Result, Tensor};

use super::{Floats, matrix, pool, row};
use crate::backend::{Label, Slope, TokenScore};
use crate::distribution::Distribution;

fn token_score(distribution: &Distribution, label: &Label) -> TokenScore {
    TokenScore {
        logprob: distribution.logprob(label.token),
        entropy: distribution.entropy(),
    }
}

pub fn score(logits: &Tensor, labels: &[Label]) -> Result<Vec<TokenScore>> {
    let vocabulary = logits.dim(1)?;
    let logits = &*Floats::new(logits)?;
    Ok(pool::map(labels.len(), |index| {
        let label = &labels[index];
        let logits = row(logits, index, vocabulary);
        pool::scratch(vocabulary, |weights| {
            token_score(
                &Distribution::new(logits, label.temperature, weights),
                label,
            )
        })
    }))
}

/// What one task of [`score_backward`] computes.
struct RowResult<'a> {
    d_logits: &'a mut [f32],
    score: TokenScore,
}

pub fn score_backward(
    logits: &Tensor,
    labels: &[Label],
    slope: Slope,
) -> Result<(Vec<TokenScore>, Tensor)> {
    let vocabulary = logits.dim(1)?;
    let logits = &*Floats::new(logits)?;
    let mut d_logits = vec![0.0; logits.len()];
    let mut results: Vec<_> = d_logits
        .chunks_mut(vocabulary)
        .map(|d_logits| RowResult {
            d_logits,
            score: TokenScore::default(),
        })
        .collect();
    pool::chunks(&mut results, 1, |index, result| {
        let result = &mut result[0];
        let label = &labels[index];
        let logits = row(logits, index, vocabulary);
        let distribution = Distribution::new(logits, label.temperature, result.d_logits);
        result.score = token_score(&distribution, label);
        distribution.into_gradient(label.token, slope(index, result.score.logprob));
    });
    let scores = results.into_iter().map(|result| result.score).collect();
    Ok((scores, matrix(d_logits, vocabulary)?))
}
