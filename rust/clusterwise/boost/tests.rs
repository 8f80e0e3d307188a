use fearless_simd::Level;
use ndarray::{Array2, Array3};

use super::{Fitted, Loss, RoundSampler, Sample, Settings, Stages, fit};
use crate::kmeans::Named;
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
        fold_masks: fold_masks.view(),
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
        n_averaged: N_FOLDS,
    };
    fit(
        &Runtime::new(level, threads),
        &sample,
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
