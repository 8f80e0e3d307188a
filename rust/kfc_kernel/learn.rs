//! Metric learning: Adam on the leave-one-group-out loss of small batches.

use std::time::Instant;

use super::parameters::Parameters;
use super::sample::{Rows, Sample, keep_nearest, squared_distance};
use crate::error::Result;
use crate::numeric::adam::Adam;
use crate::objective::metric_learning::Loss;
use crate::runtime::{Random, Runtime};

const BATCH_ROWS: usize = 256;
/// The scheduled steps are split into this many rounds, with a validation after each.
const N_ROUNDS: usize = 10;
/// A search goes on for up to this many rounds in all, while its validation loss keeps falling.
const MAX_ROUNDS: usize = 26;
/// (fraction, rounds): after `N_ROUNDS`, a search continues only if the validation loss has fallen
/// by this fraction over this many rounds.
const PROGRESS: (f64, usize) = (0.004, 4);
const VALIDATION_BATCHES: usize = 6;
/// The decay of the exponential moving average of the parameters.
const AVERAGE_DECAY: f32 = 0.85;
/// The `pooling` of [`Adam::step`] for each of [`Parameters::parts`].
const POOLING: [f32; 4] = [0.0, 0.5, 1.0, 0.5];
/// Steps between two searches for neighbours in the current metric.
const REFRESH_STEPS: usize = 10;

/// One metric to learn. Here the samples' `points` hold inputs between 0 and 1, not yet embedded.
pub struct Problem<'a> {
    pub training: Sample<'a>,
    /// The validation rows. The parameters are kept from the round with the least loss on them.
    pub validation: Sample<'a>,
    pub start: Parameters,
}

#[derive(Clone, Copy)]
pub struct Schedule {
    /// The scheduled number of steps. More are taken while the validation loss keeps falling, as it
    /// does for a smooth signal with little noise.
    pub n_steps: usize,
    /// No step starts after this.
    pub deadline: Option<Instant>,
    pub seed: u64,
}

impl Schedule {
    fn has_time(&self) -> bool {
        self.deadline
            .is_none_or(|deadline| Instant::now() < deadline)
    }
}

/// Learns the parameters of each problem, on one thread for each.
pub fn learn(
    runtime: &Runtime,
    problems: &[Problem],
    loss: Loss,
    schedule: Schedule,
) -> Result<Vec<Parameters>> {
    for problem in problems {
        problem.start.check(&problem.training, loss)?;
        problem.start.check(&problem.validation, loss)?;
    }
    let cost = problems
        .iter()
        .map(|problem| problem.training.weights.len().min(BATCH_ROWS).pow(3));
    let cost = cost.sum::<usize>().saturating_mul(schedule.n_steps);
    let mut searches: Vec<_> = (problems.iter().zip(0..))
        .map(|(problem, stream)| Search::new(problem, loss, Random::new(schedule.seed, stream)))
        .collect();
    // Run the searches round by round together, so that a deadline stops them at a similar stage.
    for round in 0..MAX_ROUNDS {
        if !schedule.has_time() || (round >= N_ROUNDS && !is_improving(&searches)) {
            break;
        }
        let steps = round * schedule.n_steps / N_ROUNDS..(round + 1) * schedule.n_steps / N_ROUNDS;
        runtime.for_each(searches.iter_mut(), cost / N_ROUNDS, |runtime, search| {
            for step in steps.clone().take_while(|_| schedule.has_time()) {
                search.step(runtime, step, step as f32 / schedule.n_steps as f32)?;
                runtime.check_interrupt()?;
            }
            search.validate(runtime)
        })?;
    }
    Ok(searches.into_iter().map(|search| search.best.1).collect())
}

/// Whether the searches' best validation losses have fallen recently. It tests their sum, which is
/// less noisy than any one of them.
fn is_improving(searches: &[Search]) -> bool {
    let (share, n_rounds) = PROGRESS;
    let total = |back: usize| -> f64 {
        let least = |search: &Search| search.curve[search.curve.len() - 1 - back];
        searches.iter().map(least).sum()
    };
    total(0) < (1.0 - share) * total(n_rounds)
}

struct Search<'a> {
    problem: &'a Problem<'a>,
    loss: Loss<'a>,
    random: Random,
    current: Parameters,
    /// A moving average of `current`, which is less noisy.
    average: Parameters,
    optimizers: [Adam; 4],
    batches: Batches<'a>,
    validation_batches: Vec<Vec<u32>>,
    /// The least validation loss so far, and the `average` that gave it.
    best: (f64, Parameters),
    /// The least validation loss after each round.
    curve: Vec<f64>,
}

impl<'a> Search<'a> {
    fn new(problem: &'a Problem, loss: Loss<'a>, random: Random) -> Self {
        let mut current = problem.start.clone();
        Self {
            problem,
            loss,
            random,
            optimizers: current.parts().map(|part| Adam::new(part.len())),
            average: current.clone(),
            best: (f64::INFINITY, current.clone()),
            current,
            batches: Batches::new(&problem.training),
            validation_batches: Vec::new(),
            curve: Vec::new(),
        }
    }

    /// Takes one Adam step. `progress` reaches 1 after [`Schedule::n_steps`] steps.
    fn step(&mut self, runtime: &Runtime, step: usize, progress: f32) -> Result<()> {
        if step.is_multiple_of(REFRESH_STEPS) {
            self.batches.place(runtime, &self.current)?;
        }
        let rows = self.batches.draw(step, &mut self.random);
        let mut gradient =
            self.current
                .gradient(runtime.level, &self.problem.training, &rows, self.loss)?;
        let rates = learning_rates(progress, self.problem.training.points);
        let parts = self.current.parts().into_iter().zip(gradient.parts());
        for (i, (values, gradient)) in parts.enumerate().filter(|&(i, _)| rates[i] > 0.0) {
            self.optimizers[i].step(values, gradient, rates[i], POOLING[i]);
        }
        self.current.clamp_slopes();
        for (average, current) in self.average.parts().into_iter().zip(self.current.parts()) {
            for (average, current) in average.iter_mut().zip(current) {
                *average = *current + AVERAGE_DECAY * (*average - *current);
            }
        }
        Ok(())
    }

    fn validate(&mut self, runtime: &Runtime) -> Result<()> {
        let sample = &self.problem.validation;
        if self.validation_batches.is_empty() {
            let mut batches = Batches::new(sample);
            batches.place(runtime, &self.average)?;
            let count = if sample.weights.len() <= BATCH_ROWS {
                1
            } else {
                VALIDATION_BATCHES
            };
            self.validation_batches = (0..count)
                .map(|i| batches.draw(i, &mut self.random))
                .collect();
        }
        let losses = self
            .validation_batches
            .iter()
            .map(|rows| self.average.loss(runtime.level, sample, rows, self.loss));
        let loss = losses.sum::<Result<f64>>()?;
        if loss < self.best.0 {
            self.best = (loss, self.average.clone());
        }
        self.curve.push(self.best.0);
        Ok(())
    }
}

/// The learning rate of each of [`Parameters::parts`]. Parts with more parameters stay frozen for
/// longer, so that stopping early leaves a simpler metric.
fn learning_rates(progress: f32, training: Rows) -> [f32; 4] {
    let [scalars, scales, shapes, map] = match progress {
        ..0.12 => [0.15, 0.15, 0.0, 0.0],
        ..0.45 => [0.15, 0.15, 0.04, 0.0],
        _ => [0.06, 0.06, 0.04, 0.08 / (training.width as f32).sqrt()],
    };
    // With few rows, lower the metric's learning rates. It would otherwise overfit before the
    // kernel's parameters converge.
    let pace = (training.count() as f32 / 2500.0).sqrt().clamp(0.4, 1.0);
    [scalars, pace * scales, pace * shapes, pace * map]
}

/// Draws batches: a third at random, and the rest as the nearest neighbours of one row. Random
/// batches show the broad shape of the signal, and neighbourhoods the detail that a leaf will see.
struct Batches<'a> {
    sample: &'a Sample<'a>,
    /// Every row, in the order that the last random draw left them.
    shuffled: Vec<u32>,
    /// Each row's weighted squared target. Half of the neighbourhoods draw their centre in
    /// proportion to it, since a small region of unusual targets would otherwise seldom be visited.
    variation: Vec<f64>,
    points: Vec<f32>,
}

impl<'a> Batches<'a> {
    fn new(sample: &'a Sample) -> Self {
        let squares = |row| {
            sample
                .targets
                .row(row)
                .iter()
                .map(|&target| f64::from(target).powi(2))
        };
        let variation = |row| f64::from(sample.weights[row]) * squares(row).sum::<f64>();
        Self {
            variation: (0..sample.weights.len()).map(variation).collect(),
            sample,
            shuffled: (0..sample.weights.len() as u32).collect(),
            points: Vec::new(),
        }
    }

    /// Embeds every row with `parameters`, so that `draw` finds neighbours in that metric.
    fn place(&mut self, runtime: &Runtime, parameters: &Parameters) -> Result<()> {
        let rows: Vec<_> = (0..self.shuffled.len() as u32).collect();
        self.points = parameters
            .embed(runtime.level, self.sample.points, &rows)?
            .points;
        Ok(())
    }

    /// Draws a batch of rows, sorted by group. `turn` cycles through a random batch, a
    /// neighbourhood of a uniformly drawn row, and a neighbourhood of a row drawn by `variation`.
    fn draw(&mut self, turn: usize, random: &mut Random) -> Vec<u32> {
        let n_rows = self.shuffled.len();
        let size = BATCH_ROWS.min(n_rows);
        let mut rows = if turn.is_multiple_of(3) {
            for i in 0..size {
                self.shuffled.swap(i, i + random.below(n_rows - i));
            }
            self.shuffled[..size].to_vec()
        } else {
            let points = Rows::from_flat(&self.points, self.sample.points.width);
            let center = points.row(match turn % 3 {
                1 => random.below(n_rows),
                _ => random.weighted(self.variation.iter().copied()),
            });
            let distance = |row| (squared_distance(center, points.row(row)), row as u32);
            let mut pairs = (0..n_rows).map(distance).collect();
            keep_nearest(&mut pairs, size);
            pairs.into_iter().map(|(_, row)| row).collect()
        };
        rows.sort_unstable_by_key(|&row| (self.sample.groups[row as usize], row));
        rows
    }
}
