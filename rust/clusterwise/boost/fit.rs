//! The loop over rounds, with early stopping.

use fearless_simd::dispatch;
use fearless_simd::prelude::*;

use super::draw::Draws;
use super::equations::{Equations, Evidence, Restraint};
use super::folds::{Findings, Step, Tile};
use super::round::{N_TERMS, Round};
use super::sample::Sample;
use crate::error::{Error, Result};
use crate::runtime::{Runtime, memory};

/// A fit that still improves is far from done, so its steps grow: by the first one's size in this
/// many rounds, up to `LARGEST_RATE`.
const GROWTH_ROUNDS: f64 = 700.0;
const LARGEST_RATE: f64 = 0.5;

pub struct Settings {
    /// That of the first round.
    pub learning_rate: f64,
    pub penalty: f64,
    pub max_rounds: usize,
    pub patience: usize,
}

impl Settings {
    fn rate_at(&self, round: usize) -> f64 {
        let grown = self.learning_rate * (1.0 + round as f64 / GROWTH_ROUNDS);
        grown.min(LARGEST_RATE).max(self.learning_rate)
    }
}

/// Every round that was tried, in the arrays of [`super::Stages`].
#[derive(Default)]
pub struct Fitted {
    pub features: Vec<u32>,
    pub sizes: Vec<u32>,
    pub cuts: Vec<f32>,
    pub coefficients: Vec<f64>,
    /// The mean held-out loss before any round, and after each.
    pub losses: Vec<f64>,
    /// (rows, outputs): the last scores, summed over the folds that hold the row out.
    pub held_out: Vec<f64>,
}

impl Fitted {
    /// Keeps the mean of the fold models, which is again one linear model in each cluster.
    fn push<S: Simd>(&mut self, step: &Step<S>, sample: &Sample) -> Result<()> {
        let (round, n_folds) = (&step.round, sample.n_folds());
        self.features
            .extend(round.clustered.iter().chain(&round.inputs));
        self.sizes.push(round.cuts.len() as u32);
        self.cuts.extend(round.cuts.as_flattened());
        let n_models = round.cuts.len() * sample.n_outputs();
        self.coefficients
            .try_reserve(n_models * N_TERMS)
            .map_err(|_| Error::Memory(vec![self.coefficients.len()]))?;
        for model in 0..n_models {
            for term in 0..N_TERMS {
                let of_fold = |fold: usize| {
                    step.coefficients[fold / S::f64s::LEN * n_models + model][term]
                        [fold % S::f64s::LEN]
                };
                self.coefficients
                    .push((0..n_folds).map(of_fold).sum::<f64>() / n_folds as f64);
            }
        }
        Ok(())
    }
}

/// Adds rounds until the held-out loss has not fallen for `patience` of them.
///
/// `report` hears of each finished round, on the calling thread.
pub fn fit(
    runtime: &Runtime,
    sample: &Sample,
    draws: Draws,
    settings: &Settings,
    report: &dyn Fn() -> Result<()>,
) -> Result<Fitted> {
    sample.check(draws.n_columns())?;
    dispatch!(runtime.level, simd => fit_with(simd, runtime, sample, draws, settings, report))
}

fn fit_with<S: Simd>(
    simd: S,
    runtime: &Runtime,
    sample: &Sample,
    mut draws: Draws,
    settings: &Settings,
    report: &dyn Fn() -> Result<()>,
) -> Result<Fitted> {
    let (mut tiles, held_out_weight) = (Tile::cover(simd, sample)?, sample.held_out_weight());
    let (mut fitted, mut last, mut best) = (Fitted::default(), None, 0);
    let mut usual_level = 1.0;
    for index in 0.. {
        let round = draws.round(runtime, sample, index)?;
        let mut found = visit_all(simd, runtime, &mut tiles, sample, last.as_ref(), &round)?;
        let loss = found.loss / held_out_weight;
        fitted.losses.push(loss);
        if loss < fitted.losses[best] {
            best = index;
        }
        if index == settings.max_rounds || index - best >= settings.patience {
            break;
        }
        let restraint = Restraint {
            learning_rate: settings.rate_at(index),
            penalty: settings.penalty,
            noise: if sample.n_classes == 0 { loss } else { 1.0 },
            usual_level,
        };
        let (mut coefficients, mut evidence) = (Vec::new(), Evidence::default());
        for models in found
            .equations
            .chunks_mut(round.cuts.len() * sample.n_outputs())
        {
            let findings = (&mut evidence, 1.0 / sample.n_folds() as f64);
            Equations::step(simd, models, restraint, &mut coefficients, findings);
        }
        usual_level = f64::max(0.95 * usual_level + 0.05 * evidence.level(), 1e-6);
        draws.chances.learn(&round, &evidence);
        fitted.push(
            last.insert(Step {
                round,
                coefficients,
            }),
            sample,
        )?;
        report()?;
    }
    fitted.held_out = memory::filled(&[sample.n_rows(), sample.n_outputs()], 0.0)?;
    for tile in &tiles {
        tile.add_held_out(sample.n_outputs(), &mut fitted.held_out);
    }
    Ok(fitted)
}

/// One pass over the rows, which ends the `last` round and begins the `next`.
fn visit_all<S: Simd>(
    simd: S,
    runtime: &Runtime,
    tiles: &mut [Tile<S>],
    sample: &Sample,
    last: Option<&Step<S>>,
    next: &Round,
) -> Result<Findings<S>> {
    // Every task brings a set of equations to clear and merge, so there are few.
    let tiles_per_task = tiles.len().div_ceil(8).clamp(3, 64);
    let (mut equations, mut loss) = (Vec::new(), 0.0);
    runtime.reduce(
        tiles.chunks_mut(tiles_per_task),
        300 * sample.n_rows() * sample.n_outputs(),
        |runtime, tiles| Tile::visit(simd, runtime, tiles, sample, last, next),
        |found| {
            loss += found.loss;
            if equations.is_empty() {
                equations = found.equations;
            } else {
                Equations::merge(simd, &mut equations, &found.equations);
            }
        },
    )?;
    Ok(Findings { equations, loss })
}
