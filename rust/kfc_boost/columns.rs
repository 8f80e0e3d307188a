//! Adaptive column sampling: a round favours the columns that have helped earlier rounds.

use super::equations::StepStatistics;
use super::round::{N_TERMS, Round, distinct};
use crate::runtime::Random;

/// The decay of the exponential moving averages of gains.
const DECAY: f64 = 0.9;
/// The mixing weight of the prior in a column's sampling weight. The rest goes to the
/// column's importance.
const PRIOR_SHARE: f64 = 0.4;
/// Added to the total importance, so that the first few rounds barely move the weights.
const IMPORTANCE_SMOOTHING: f64 = 3.0;
/// The minimum relative gain, so that a column that did not help in early rounds is still drawn.
const MIN_RELATIVE_GAIN: f64 = 0.2;

#[derive(Clone, Copy)]
struct ColumnHistory {
    prior: f64,
    /// The chi-square of the column's terms beyond what noise would give, summed over the rounds.
    excess_chi_square: f64,
    /// The exponentially weighted sum and count of the relative gains of the rounds that clustered
    /// the column. Their ratio falls once the column's signal has been fitted.
    gain_sum: f64,
    gain_count: f64,
}

pub struct ColumnSampler {
    columns: Vec<ColumnHistory>,
    /// The moving average of a round's gain divided by its number of clusters.
    mean_gain: Option<f64>,
}

impl ColumnSampler {
    /// `prior` is positive for each column.
    pub fn new(prior: &[f64]) -> Self {
        let total: f64 = prior.iter().sum();
        let history = |prior: &f64| ColumnHistory {
            prior: prior / total,
            excess_chi_square: 0.0,
            gain_sum: 1.0,
            gain_count: 1.0,
        };
        Self {
            columns: prior.iter().map(history).collect(),
            mean_gain: None,
        }
    }

    pub fn update(&mut self, round: &Round, statistics: &StepStatistics) {
        let gain = statistics.gain / round.n_clusters() as f64 + f64::MIN_POSITIVE;
        let mean_gain = self
            .mean_gain
            .map_or(gain, |mean| DECAY * mean + (1.0 - DECAY) * gain);
        self.mean_gain = Some(mean_gain);
        let clustered = distinct(&round.clustered);
        for &column in clustered {
            let history = &mut self.columns[column as usize];
            history.gain_sum = DECAY * history.gain_sum + gain / mean_gain;
            history.gain_count = DECAY * history.gain_count + 1.0;
            // Credit the intercepts' chi-square to the clustered columns, in equal parts.
            self.add_excess(column, statistics.excess(0) / clustered.len() as f64);
        }
        for (term, &feature) in (1..).zip(&round.inputs) {
            self.add_excess(feature, statistics.excess(term));
        }
    }

    fn add_excess(&mut self, feature: u32, excess: f64) {
        let column = feature as usize % self.columns.len();
        let total = &mut self.columns[column].excess_chi_square;
        *total = f64::max(*total + excess, 0.0);
    }

    /// Draws columns without replacement: as many as a local model has inputs, or all if fewer.
    ///
    /// A column's weight is (0.4 prior + 0.6 importance) (relative gain)^1.5, where its importance
    /// is its share of the square roots of the excess chi-squares.
    pub fn draw(&self, random: &mut Random) -> Vec<usize> {
        let importances = self.columns.iter().map(|c| c.excess_chi_square.sqrt());
        let total = IMPORTANCE_SMOOTHING + importances.clone().sum::<f64>();
        let weight = |(history, importance): (&ColumnHistory, f64)| {
            let gain = f64::max(history.gain_sum / history.gain_count, MIN_RELATIVE_GAIN);
            let share = PRIOR_SHARE * history.prior + (1.0 - PRIOR_SHARE) * importance / total;
            share * gain * gain.sqrt()
        };
        let mut weights: Vec<_> = self.columns.iter().zip(importances).map(weight).collect();
        let count = weights.len().min(N_TERMS - 1);
        let draw = |_| {
            let column = random.weighted(weights.iter().copied());
            weights[column] = 0.0;
            column
        };
        (0..count).map(draw).collect()
    }
}
