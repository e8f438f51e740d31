//! Counting proposals against a budget that may have changed between resumes.
//!
//! A method's course depends on its budget: the last batch, for one, is cut to fit. So a resumed
//! search spends each earlier budget to its end, as it did the first time, before it sees the next.

pub(super) struct Budget {
    /// The budgets that the run has had. There is at least one, and none is below an earlier one.
    limits: Vec<u64>,
    /// The index of the limit that now applies.
    current: usize,
    spent: u64,
}

impl Budget {
    /// `limits` are the run's budgets, oldest first. If there are none, it has only had `default`.
    pub fn new(mut limits: Vec<u64>, default: u64) -> Self {
        if limits.is_empty() {
            limits.push(default);
        }
        // A budget that was lowered before it was spent counts as the lower one from the start.
        for later in (1..limits.len()).rev() {
            limits[later - 1] = limits[later - 1].min(limits[later]);
        }
        Self {
            limits,
            current: 0,
            spent: 0,
        }
    }

    pub fn first(&self) -> u64 {
        self.limits[0]
    }

    pub fn newest(&self) -> u64 {
        self.limits[self.limits.len() - 1]
    }

    /// What is left under the limit that now applies.
    pub fn left(&self) -> u64 {
        self.limits[self.current] - self.spent
    }

    /// Spends `count`, which must be at most what is [`left`](Self::left).
    pub fn spend(&mut self, count: u64) {
        self.spent += count;
    }

    /// Moves past every limit that is spent, and says whether anything is left.
    pub fn advance(&mut self) -> bool {
        while self.left() == 0 && self.current + 1 < self.limits.len() {
            self.current += 1;
        }
        self.left() > 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_budget_is_spent_before_the_next_applies() {
        let mut budget = Budget::new(vec![3, 100, 8], 48);
        let mut portions = Vec::new();
        while budget.advance() {
            portions.push(budget.left());
            budget.spend(budget.left());
        }
        assert_eq!(portions, [3, 5]);
        assert_eq!(Budget::new(Vec::new(), 48).left(), 48);
    }
}
