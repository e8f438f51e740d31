//! The caps that stop a run's spending.

use serde::{Deserialize, Serialize};

use super::Spend;
use crate::service::journal::Entry;
use crate::{Error, Result};

/// `[caps]`: totals for the whole run, over every resume.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Caps {
    pub dollars: Option<f64>,
    pub tokens: Option<u64>,
    pub seconds: Option<f64>,
}

/// The part of each cap that the search leaves for scoring the test split.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Reserve {
    pub dollars: f64,
    pub tokens: f64,
    pub seconds: f64,
}

impl Entry for Reserve {
    const KIND: &'static str = "reserve";
}

impl Caps {
    /// Fails once `spend` and `reserve` together reach a cap.
    pub(crate) fn admit(&self, spend: &Spend, reserve: Reserve) -> Result<()> {
        let total = spend.total();
        if let Some(cap) = self.dollars {
            check_cap(
                "dollars",
                cap,
                total.dollars.unwrap_or(0.0),
                reserve.dollars,
            )?;
        }
        if let Some(cap) = self.tokens {
            check_cap("tokens", cap as f64, total.tokens() as f64, reserve.tokens)?;
        }
        if let Some(cap) = self.seconds {
            check_cap("seconds", cap, spend.seconds, reserve.seconds)?;
        }
        Ok(())
    }
}

/// Checks one cap. The reserve takes at most half of it, so that the search always has some.
fn check_cap(name: &str, cap: f64, spent: f64, reserved: f64) -> Result<()> {
    if spent + reserved.min(cap / 2.0) >= cap {
        let hint = format!("to go on, resume the run with a higher `--set caps.{name}=N`");
        return Err(Error::stopped(format!("the cap of {cap} {name} was reached")).hint(hint));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::abi::Usage;
    use crate::service::model::Prices;
    use crate::spend::Spent;

    #[test]
    fn the_search_stops_early_enough_to_pay_for_the_test() {
        let usage = Usage {
            input_tokens: 500_000,
            output_tokens: 100_000,
            estimated: false,
        };
        let spent = Spent::of(
            usage,
            Some(Prices {
                input: 2.0,
                output: 10.0,
            }),
        );
        assert_eq!(spent.dollars, Some(2.0));
        let spend = Spend {
            roles: [("executor".into(), spent)].into(),
            seconds: 0.0,
        };
        let caps = |dollars| Caps {
            dollars: Some(dollars),
            ..Caps::default()
        };
        let reserve = |dollars| Reserve {
            dollars,
            ..Reserve::default()
        };
        assert!(caps(3.0).admit(&spend, reserve(0.5)).is_ok());
        assert!(caps(3.0).admit(&spend, reserve(1.0)).is_err());
        assert!(caps(5.0).admit(&spend, reserve(100.0)).is_ok());
    }
}
