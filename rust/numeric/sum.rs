//! Compensated summation, which stays accurate when terms cancel.

/// A running sum and its rounding error (Knuth's two-sum), which doubles the precision.
#[derive(Clone, Copy, Default)]
pub struct CompensatedSum {
    sum: f64,
    error: f64,
}

impl CompensatedSum {
    pub fn add(&mut self, term: f64) {
        let sum = self.sum + term;
        let added = sum - self.sum;
        self.error += (self.sum - (sum - added)) + (term - added);
        self.sum = sum;
    }

    pub fn value(self) -> f64 {
        self.sum + self.error
    }
}
