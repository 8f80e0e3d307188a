//! Invariants of the partition, and agreement across SIMD levels and threads. The formulas are
//! checked from Python, against NumPy and scikit-learn.

use fearless_simd::Level;
use ndarray::Array2;
use proptest::prelude::*;

use super::partition::Partition;
use super::*;
use crate::numeric::simd::{available_levels, best_level};
use crate::runtime::{Random, Runtime};

struct Data {
    points: Array2<f32>,
    targets: Array2<f32>,
    weights: Vec<f32>,
    groups: Vec<u32>,
}

impl Data {
    fn new(n_rows: usize, width: usize) -> Self {
        let mut random = Random::new(0, 0);
        let points = Array2::from_shape_fn((n_rows, width), |_| random.uniform() as f32);
        Self {
            targets: Array2::from_shape_fn((n_rows, 2), |(i, j)| (5.0 * points[[i, j]]).sin()),
            weights: (0..n_rows).map(|_| 0.5 + random.uniform() as f32).collect(),
            groups: (0..n_rows as u32).map(|row| row / 2).collect(),
            points,
        }
    }

    fn sample(&self) -> Sample<'_> {
        Sample::new(
            self.points.view(),
            self.targets.view(),
            &self.weights,
            &self.groups,
        )
        .unwrap()
    }

    /// Held-out predictions, and then those for the training points.
    fn predictions(&self, level: Level, threads: usize) -> Vec<f32> {
        let (runtime, sample) = (Runtime::new(level, threads), self.sample());
        let plan = Plan {
            kernel: Kernel {
                smoothness: 0.6,
                ridge: 0.05,
            },
            cell_size: 200,
            wanted: &vec![true; self.weights.len()],
            seed: 0,
        };
        let fitted = fit(&runtime, &sample, plan, &|_| Ok(())).unwrap();
        let cells = Cells {
            smoothness: plan.kernel.smoothness,
            points: sample.points,
            centers: Rows::from_flat(&fitted.centers, sample.points.width),
            children: &fitted.children,
            bounds: &fitted.bounds,
            members: &fitted.members,
            coefficients: Rows::from_flat(&fitted.coefficients, 2),
        };
        let predictions = cells.predict(&runtime, sample.points).unwrap();
        fitted.held_out.into_iter().chain(predictions).collect()
    }
}

fn assert_close(left: &[f32], right: &[f32]) {
    assert_eq!(left.len(), right.len());
    for (a, b) in left.iter().zip(right) {
        assert!((a - b).abs() < 2e-3 * (1.0 + b.abs()), "{a} is not {b}");
    }
}

#[test]
fn cells_agree_at_every_level_and_have_the_same_bits_on_any_threads() {
    let data = Data::new(900, 3);
    let expected = data.predictions(best_level(), 1);
    assert_eq!(data.predictions(best_level(), 3), expected);
    for level in available_levels() {
        assert_close(&data.predictions(level, 1), &expected);
    }
}

#[test]
fn gradients_agree_at_every_level() {
    let (data, rows) = (Data::new(100, 19), Vec::from_iter(0..100));
    let gradient = |level| {
        let gradient =
            Parameters::start(&[0.5; 19]).gradient(level, &data.sample(), &rows, Loss::Squared);
        gradient.unwrap().parts().concat()
    };
    for level in available_levels() {
        assert_close(&gradient(level), &gradient(best_level()));
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(48))]

    #[test]
    fn every_row_is_in_one_cell_of_bounded_size(
        n_rows in 1_usize..3000,
        cell_size in 2_usize..200,
        coincident in prop::sample::select(vec![0.0, 0.5, 0.998, 1.0]),
        seed in 0_u64..100,
    ) {
        let mut random = Random::new(seed, 0);
        let values: Vec<_> = (0..n_rows).map(|_| (random.uniform() - coincident).max(0.0) as f32).collect();
        let runtime = Runtime::new(best_level(), 1);
        let tree = Partition::new(&runtime, Rows::from_flat(&values, 1), cell_size, seed).unwrap();
        let mut owned = Vec::new();
        for region in &tree.regions {
            prop_assert!(region.own.len() + region.halo.len() <= cell_size);
            prop_assert!(region.halo.iter().all(|(_, row)| !region.own.contains(row)));
            owned.extend_from_slice(&region.own);
        }
        owned.sort_unstable();
        prop_assert_eq!(owned, Vec::from_iter(0..n_rows as u32));
    }
}
