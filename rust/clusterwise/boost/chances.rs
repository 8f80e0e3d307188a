//! Which columns the next round reads, learned from what the earlier rounds found.

use super::equations::Evidence;
use super::round::{N_TERMS, Round, distinct};
use crate::runtime::Random;

/// How much of its past a running mean of gains keeps at each update.
const MEMORY: f64 = 0.9;
/// The share of the draws that follows the prior, whatever is found.
const EXPLORATION: f64 = 0.4;
/// Until the roots of the credits add up to more than this, they count for little.
const LEAST_CREDIT: f64 = 3.0;

#[derive(Clone, Copy)]
struct Record {
    prior: f64,
    /// All that the column's terms have explained beyond chance. It tells signal from noise.
    credit: f64,
    /// The fading sum of the relative gains of its clusterings, and their count. They tell
    /// whether any signal is left.
    gains: [f64; 2],
}

pub struct Chances {
    records: Vec<Record>,
    usual_gain: Option<f64>,
}

impl Chances {
    /// `prior` is positive for each column.
    pub fn new(prior: &[f64]) -> Self {
        let total: f64 = prior.iter().sum();
        let record = |prior: &f64| Record {
            prior: prior / total,
            credit: 0.0,
            gains: [1.0; 2],
        };
        Self {
            records: prior.iter().map(record).collect(),
            usual_gain: None,
        }
    }

    pub fn learn(&mut self, round: &Round, evidence: &Evidence) {
        let gain = evidence.gain / round.cuts.len() as f64 + f64::MIN_POSITIVE;
        let usual = self
            .usual_gain
            .map_or(gain, |usual| MEMORY * usual + (1.0 - MEMORY) * gain);
        self.usual_gain = Some(usual);
        let clustered = distinct(&round.clustered);
        for &column in clustered {
            let [sum, count] = &mut self.records[column as usize].gains;
            (*sum, *count) = (MEMORY * *sum + gain / usual, MEMORY * *count + 1.0);
            self.add_credit(column, evidence.excess(0) / clustered.len() as f64);
        }
        for (term, &feature) in (1..).zip(&round.inputs) {
            self.add_credit(feature, evidence.excess(term));
        }
    }

    fn add_credit(&mut self, feature: u32, excess: f64) {
        let column = feature as usize % self.records.len();
        let credit = &mut self.records[column].credit;
        *credit = f64::max(*credit + excess, 0.0);
    }

    /// As many different columns as a local model has inputs, or all of them.
    pub fn draw(&self, random: &mut Random) -> Vec<usize> {
        let credits = self.records.iter().map(|record| record.credit.sqrt());
        let total = LEAST_CREDIT + credits.clone().sum::<f64>();
        let chance = |(record, credit): (&Record, f64)| {
            // The floor gives a column that was useless early another turn.
            let merit = f64::max(record.gains[0] / record.gains[1], 0.2);
            let share = EXPLORATION * record.prior + (1.0 - EXPLORATION) * credit / total;
            share * merit * merit.sqrt()
        };
        let mut chances: Vec<_> = self.records.iter().zip(credits).map(chance).collect();
        let count = chances.len().min(N_TERMS - 1);
        let draw = |_| {
            let column = random.weighted(chances.iter().copied());
            chances[column] = 0.0;
            column
        };
        (0..count).map(draw).collect()
    }
}
