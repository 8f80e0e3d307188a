use std::cell::RefCell;

use fearless_simd::Level;
use ndarray::{Array2, Array3};

use super::{
    Fitted, Folds, Loss, Partition, Remote, Round, RoundSampler, Sample, Settings, Stages, fit,
    padded_folds,
};
use crate::cluster::Named;
use crate::error::Result;
use crate::numeric::simd::available_levels;
use crate::runtime::{Random, Runtime};

const N_ROWS: usize = 4999;
const N_FOLDS: usize = 5;
const THREE_CLASSES: Loss = Loss::Log { n_classes: 3 };

/// Two columns, whose ranks are also their values, and a target made of their product.
fn problem(loss: Loss) -> (Array2<f32>, Vec<f64>) {
    let mut random = Random::new(0, 0);
    let columns = Array2::from_shape_fn((2, N_ROWS), |_| 3.0 * random.uniform() as f32 - 1.5);
    let target = |row| {
        let product = f64::from(columns[[0, row]] * columns[[1, row]]);
        match loss {
            Loss::Log { n_classes } => ((product + 1.0) / 2.0 * n_classes as f64)
                .floor()
                .clamp(0.0, n_classes as f64 - 1.0),
            Loss::Tweedie { .. } => product.exp(),
            _ => product,
        }
    };
    let table = Array2::from_shape_fn((4, N_ROWS), |(feature, row)| columns[[feature % 2, row]]);
    (table, (0..N_ROWS).map(target).collect())
}

fn boost(level: Level, threads: usize, loss: Loss) -> Fitted {
    boost_with(level, threads, loss, None)
}

fn boost_with(level: Level, threads: usize, loss: Loss, remote: Option<&dyn Remote>) -> Fitted {
    let (table, targets) = problem(loss);
    let fold_masks = Array3::from_shape_fn((N_ROWS, N_FOLDS, 2), |(row, fold, role)| {
        (row % N_FOLDS == fold) == (role == 1)
    });
    let start = Array2::zeros((N_FOLDS, loss.n_outputs()));
    let sample = Sample {
        table: table.as_slice().unwrap(),
        targets: &targets,
        weights: &[1.0; N_ROWS],
        loss,
        start: start.view(),
    };
    let sampler = RoundSampler::new(
        &[1.0; 2],
        &[[0.5, 0.3]; 2],
        &[Named::Euclidean],
        16,
        true,
        7,
    )
    .unwrap();
    let settings = Settings {
        learning_rate: 0.4,
        penalty: 1.0,
        max_rounds: 12,
        patience: 12,
        seconds: f64::INFINITY,
    };
    let folds = Folds {
        masks: fold_masks.view(),
        n_averaged: N_FOLDS,
    };
    fit(
        &Runtime::new(level, threads),
        (&sample, &folds, remote),
        sampler,
        &settings,
        &|| Ok(()),
    )
    .unwrap()
}

#[test]
fn every_level_and_thread_count_learns_the_same() {
    for loss in [
        Loss::Squared,
        Loss::Log { n_classes: 2 },
        THREE_CLASSES,
        Loss::Pinball { quantile: 0.6 },
        Loss::Huber { threshold: 0.5 },
        Loss::Tweedie { power: 1.3 },
    ] {
        let usual = boost(Level::new(), 1, loss);
        let (first, last) = (usual.losses[0], usual.losses[12]);
        assert!(last < 0.3 * first, "{loss:?}: {first} to {last}");
        assert_eq!(
            boost(Level::new(), 3, loss).coefficients,
            usual.coefficients
        );
        for level in available_levels() {
            let other = boost(level, 1, loss).losses[12];
            assert!(
                (other / last - 1.0).abs() < 1e-2,
                "{level:?}: {other} and {last}"
            );
        }
    }
}

#[test]
fn prediction_adds_the_models_of_each_rows_clusters_at_every_level() {
    let (fitted, (table, _)) = (
        boost(Level::new(), 1, THREE_CLASSES),
        problem(THREE_CLASSES),
    );
    let (features, coefficients) = (&fitted.features, &fitted.coefficients);
    let stages = Stages::new(
        features,
        &fitted.sizes,
        &fitted.discriminants,
        coefficients,
        3,
    )
    .unwrap();
    for level in available_levels() {
        let runtime = Runtime::new(level, 2);
        let clusters = stages.clusters(&runtime, table.view()).unwrap();
        let sums = stages.predict(&runtime, table.view()).unwrap();
        for ((row, output), sum) in sums.indexed_iter().step_by(7) {
            let (mut expected, mut first) = (0.0, 0);
            for (round, features) in features.chunks(11).enumerate() {
                let cluster = (first + clusters[[row, round]]) as usize;
                let model = &coefficients[(3 * cluster + output) * 8..][..8];
                expected += model[0];
                for (slope, &feature) in model[1..].iter().zip(&features[4..]) {
                    expected += slope * f64::from(table[[feature as usize, row]]);
                }
                first += fitted.sizes[round];
            }
            assert!((sum - expected).abs() < 1e-10);
        }
    }
}

/// A worker that loses its state after every pass, and so must replay all the steps.
struct Forgetful {
    level: Level,
    rounds: RefCell<Vec<Round>>,
    steps: RefCell<Vec<Vec<f64>>>,
}

impl Remote for Forgetful {
    fn n_rows(&self) -> usize {
        N_ROWS
    }

    fn visit(&self, last: Option<Vec<f64>>, next: &Round, error_scale: f64) -> Result<Vec<f64>> {
        let (mut rounds, mut steps) = (self.rounds.borrow_mut(), self.steps.borrow_mut());
        rounds.push(next.clone());
        steps.extend(last);
        let ((table, targets), start) = (problem(THREE_CLASSES), Array2::zeros((N_FOLDS, 3)));
        let folds: Vec<_> = (0..N_ROWS).map(|row| (row % N_FOLDS) as u8).collect();
        let mut partition = Partition {
            sample: Sample {
                table: table.as_slice().unwrap(),
                targets: &targets,
                weights: &[1.0; N_ROWS],
                loss: THREE_CLASSES,
                start: start.view(),
            },
            folds: &folds,
            scores: &mut vec![0.0; N_ROWS * 3 * padded_folds(N_FOLDS)],
            labels: &mut [0; N_ROWS],
        };
        let runtime = Runtime::new(self.level, 1);
        partition.visit(&runtime, &[], &rounds[0], error_scale)?;
        let steps: Vec<_> = rounds
            .iter()
            .cloned()
            .zip(steps.iter().map(Vec::as_slice))
            .collect();
        partition.visit(&runtime, &steps, next, error_scale)
    }
}

#[test]
fn a_worker_of_any_level_learns_what_one_machine_does() {
    let alone = boost(Level::new(), 1, THREE_CLASSES).losses[12];
    for level in available_levels() {
        let worker = Forgetful {
            level,
            rounds: RefCell::default(),
            steps: RefCell::default(),
        };
        let remote = boost_with(Level::new(), 1, THREE_CLASSES, Some(&worker)).losses[12];
        assert!(
            (remote / alone - 1.0).abs() < 1e-4,
            "{level:?}: {remote} and {alone}"
        );
    }
}
