//! The softmax over the vocabulary, in `f32`, and its gradient. The logits stay on the device, and
//! only two numbers for each token go to the host.

use candle_core::{DType, Result, Tensor};

use crate::backend::{Label, Slope, TokenScore};
use crate::distribution::inverse_temperature;

pub struct Softmax {
    /// `[rows, vocabulary]`: the probabilities before they are divided by `totals`.
    weights: Tensor,
    /// `[rows, 1]`
    totals: Tensor,
    /// `[rows, 1]`
    tokens: Tensor,
    pub scores: Vec<TokenScore>,
}

/// `[rows, 1]` repeated to the shape of `like`. Unlike a broadcast, the product is contiguous.
fn spread(column: &Tensor, like: &Tensor) -> Result<Tensor> {
    let ones = Tensor::ones((1, like.dim(1)?), DType::F32, like.device())?;
    column.matmul(&ones)
}

impl Softmax {
    pub fn new(logits: &Tensor, labels: &[Label]) -> Result<Self> {
        let device = logits.device();
        let tokens = labels.iter().map(|label| label.token);
        let tokens = Tensor::from_iter(tokens, device)?.unsqueeze(1)?;
        let factors = labels
            .iter()
            .map(|label| inverse_temperature(label.temperature));
        let factors = Tensor::from_iter(factors, device)?.unsqueeze(1)?;

        let wide = logits.to_dtype(DType::F32)?;
        let highest = wide.max_keepdim(1)?;
        let shifted = (wide - spread(&highest, logits)?)?;
        let scaled = (shifted * spread(&factors, logits)?)?;
        let weights = scaled.exp()?;
        let totals = weights.sum_keepdim(1)?;
        let log_totals = totals.log()?;

        let logprobs = (scaled.gather(&tokens, 1)? - &log_totals)?;
        let mean_scaled = ((scaled * &weights)?.sum_keepdim(1)? / &totals)?;
        let entropies = (log_totals - mean_scaled)?;
        let mut scores = Vec::new();
        for row in Tensor::cat(&[logprobs, entropies], 1)?.to_vec2::<f32>()? {
            scores.push(TokenScore {
                logprob: row[0],
                entropy: f64::from(row[1]).max(0.0),
            });
        }
        Ok(Self {
            weights,
            totals,
            tokens,
            scores,
        })
    }

    /// The gradient of the logits. A row is `slope / temperature · (one-hot − probabilities)`.
    pub fn gradient(&self, labels: &[Label], slope: Slope) -> Result<Tensor> {
        let slopes = labels.iter().enumerate().map(|(row, label)| {
            slope(row, self.scores[row].logprob) as f32 * inverse_temperature(label.temperature)
        });
        let slopes = Tensor::from_iter(slopes, self.weights.device())?.unsqueeze(1)?;
        let factors = (slopes.neg()? / &self.totals)?;
        let gradient = (spread(&factors, &self.weights)? * &self.weights)?;
        gradient.scatter_add_set(&self.tokens, &slopes, 1)?;
        Ok(gradient)
    }
}
