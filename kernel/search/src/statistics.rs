//! The confidence interval of a mean gain.

use coevo_core::evaluate::mean;

use crate::record::Gain;

/// The mean of two or more `gains`, with Student's 95% interval.
pub fn interval(gains: &[f64]) -> Option<Gain> {
    if gains.len() < 2 {
        return None;
    }
    let degrees_of_freedom = gains.len() - 1;
    let mean = mean(gains)?;
    let squares: f64 = gains.iter().map(|gain| (gain - mean).powi(2)).sum();
    let variance = squares / degrees_of_freedom as f64;
    let margin = student_t(degrees_of_freedom) * (variance / gains.len() as f64).sqrt();
    let low = mean - margin;
    let high = mean + margin;
    (low.is_finite() && high.is_finite()).then_some(Gain { mean, low, high })
}

/// The 97.5th percentile of Student's t: from a table, or beyond it by the Cornish-Fisher series.
fn student_t(degrees_of_freedom: usize) -> f64 {
    const TABLE: [f64; 6] = [12.7062, 4.3027, 3.1824, 2.7764, 2.5706, 2.4469];
    if let Some(percentile) = TABLE.get(degrees_of_freedom - 1) {
        return *percentile;
    }
    let n = degrees_of_freedom as f64;
    1.959964 + 2.372272 / n + 2.822499 / n.powi(2) + 2.555850 / n.powi(3) + 1.589534 / n.powi(4)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interval_is_students() {
        for (degrees, percentile) in [(1, 12.7062), (7, 2.3646), (30, 2.0423), (199, 1.9720)] {
            assert!((student_t(degrees) - percentile).abs() < 1e-3, "{degrees}");
        }
        let Gain { mean, low, high } = interval(&[1.0, 0.0, 1.0, 0.0]).unwrap();
        assert_eq!(mean, 0.5);
        assert!((low + 0.41868).abs() < 1e-4 && (high - 1.41868).abs() < 1e-4);
        assert_eq!(interval(&[1.0]), None);
    }
}
