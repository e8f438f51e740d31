//! Writing scores for people.

/// The most digits that are added to tell scores apart. What differs only beyond them is rounding.
const MOST_EXTRA_DIGITS: usize = 9;

/// Writes a score with four decimals, or with an exponent if it is very large or very small.
#[derive(Clone, Copy, Default)]
pub struct ScoreFormat {
    extra_digits: usize,
}

impl ScoreFormat {
    /// The format with the fewest digits in which those of `scores` that differ look different.
    pub fn telling_apart(scores: impl IntoIterator<Item = Option<f64>>) -> Self {
        let mut scores: Vec<_> = scores.into_iter().flatten().collect();
        scores.sort_by(f64::total_cmp);
        let looks = |extra_digits| {
            let format = Self { extra_digits };
            let mut texts: Vec<_> = scores.iter().map(|it| format.write(Some(*it))).collect();
            texts.dedup();
            texts.len()
        };
        let distinct = looks(MOST_EXTRA_DIGITS);
        let enough = (0..MOST_EXTRA_DIGITS).find(|digits| looks(*digits) == distinct);
        Self {
            extra_digits: enough.unwrap_or(MOST_EXTRA_DIGITS),
        }
    }

    /// `score`, or a dash for none.
    pub fn write(self, score: Option<f64>) -> String {
        match score {
            None => "-".into(),
            Some(score) if score != 0.0 && !(1e-3..1e7).contains(&score.abs()) => {
                format!("{score:.*e}", 3 + self.extra_digits)
            }
            Some(score) => format!("{score:.*}", 4 + self.extra_digits),
        }
    }

    /// A difference, with its sign.
    pub fn signed(self, difference: f64) -> String {
        let sign = if difference < 0.0 { '-' } else { '+' };
        format!("{sign}{}", self.write(Some(difference.abs())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scores_get_the_digits_that_tell_them_apart() {
        for (scores, expected) in [
            ([0.5, 0.25], ["0.5000", "0.2500"]),
            ([2.63591, 2.63594], ["2.63591", "2.63594"]),
            (
                [100_000_001.0, 100_000_020.0],
                ["1.0000000e8", "1.0000002e8"],
            ),
            ([0.1 + 0.2, 0.3], ["0.3000", "0.3000"]),
        ] {
            let format = ScoreFormat::telling_apart(scores.map(Some));
            assert_eq!(scores.map(|score| format.write(Some(score))), expected);
        }
        assert_eq!(ScoreFormat::default().signed(3e-5), "+3.000e-5");
    }
}
