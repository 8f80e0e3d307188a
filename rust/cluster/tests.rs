//! Tests each routine against plain scalar code, on every available SIMD instruction set.

use ndarray::{Array2, ArrayView1, Axis, s};
use proptest::prelude::*;

use super::*;
use crate::numeric::simd::available_levels;
use crate::runtime::{Random, Runtime};

fn divergence(named: Named, x: ArrayView1<f64>, center: ArrayView1<f64>) -> f64 {
    let term = |(&x, &c): (&f64, &f64)| match named {
        Named::Euclidean => (x - c).powi(2),
        Named::Gkl => x * (x / c).ln() - x + c,
        Named::ItakuraSaito => x / c - (x / c).ln() - 1.0,
        Named::Logistic => x * (x / c).ln() + (1.0 - x) * ((1.0 - x) / (1.0 - c)).ln(),
    };
    x.iter().zip(center).map(term).sum()
}

/// Values that `f32` holds exactly, on a grid of `steps` inside every domain.
fn sample(seed: u64, shape: (usize, usize), steps: usize) -> Array2<f64> {
    let mut random = Random::new(seed, 0);
    Array2::from_shape_simple_fn(shape, || {
        ((1 + random.below(steps)) as f32 / (steps + 1) as f32).into()
    })
}

fn fit(
    runtime: &Runtime,
    points: &dyn Points,
    named: Named,
    k: usize,
    algorithm: Algorithm,
) -> (Array2<f64>, Vec<u32>) {
    let divergence = Divergence::Named(named);
    let survey = Survey::of(runtime, points, divergence).unwrap();
    let origin = origin(points, divergence, &survey.low).unwrap();
    let seeding = Seeding {
        origin: &origin,
        middle: &survey.high,
        low: &survey.low,
        high: &survey.high,
        n_trials: 3,
    };
    let start = plus_plus(
        runtime,
        points,
        None,
        divergence,
        seeding,
        k,
        &mut Random::new(1, 0),
    )
    .unwrap();
    let mut rows = Assignment::new(points, None, divergence, &origin, k, algorithm).unwrap();
    let stop = Stop {
        max_iter: 200,
        shift: 0.0,
    };
    let centers = lloyd(runtime, &mut rows, divergence, &origin, start, stop)
        .unwrap()
        .centers;
    let labels = rows.into_labels(runtime, centers.view()).unwrap();
    (centers, labels)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: prop::test_runner::RngSeed::Fixed(0), ..Default::default() })]

    #[test]
    fn a_fit_is_a_fixed_point(seed: u64, n in 20..500_usize, d in 1..36_usize, k in 1..11_usize, kind in 0..4_usize) {
        let (named, x) = (Named::ALL[kind], sample(seed, (n, d), 100_000));
        let single = x.mapv(|value| value as f32);
        let (double, single) = (Dense::new(x.as_slice().unwrap(), d).unwrap(), Dense::new(single.as_slice().unwrap(), d).unwrap());
        for level in available_levels() {
            let runtime = Runtime::new(level, 1);
            for (points, tolerance) in [(&double as &dyn Points, 1e-11), (&single, 1e-4)] {
                let (centers, labels) = fit(&runtime, points, named, k, Algorithm::Lloyd);
                let table = pairwise(&runtime, points, Divergence::Named(named), centers.view()).unwrap();
                for (i, row) in x.rows().into_iter().enumerate() {
                    for (j, center) in centers.rows().into_iter().enumerate() {
                        let expected = divergence(named, row, center);
                        prop_assert!((table[[i, j]] - expected).abs() < 1e-11 * (1.0 + expected));
                        prop_assert!(table[[i, labels[i] as usize]] <= expected + tolerance * (1.0 + expected));
                    }
                }
                for (j, center) in centers.rows().into_iter().enumerate() {
                    let members: Vec<_> = (0..n).filter(|&i| labels[i] as usize == j).collect();
                    let mean = x.select(Axis(0), &members).mean_axis(Axis(0)).unwrap();
                    prop_assert!((&mean - &center).iter().all(|error| error.abs() < tolerance));
                }
            }
        }
    }

    #[test]
    fn an_e_step_matches_the_formula(seed: u64, n in 1..500_usize, d in 1..36_usize, k in 1..11_usize, kind in 0..4_usize) {
        let (named, x, means) = (Named::ALL[kind], sample(seed, (n, d), 1000), sample(!seed, (k, d), 1000));
        let (points, origin) = (Dense::new(x.as_slice().unwrap(), d).unwrap(), vec![0.25; d]);
        let log_weights: Vec<_> = (0..k).map(|j| -(j as f64)).collect();
        let joint = Array2::from_shape_fn((n, k), |(i, j)| (log_weights[j] - divergence(named, x.row(i), means.row(j)) / 30.0).exp());
        let totals = joint.sum_axis(Axis(1));
        let expected = (&joint.t() / &totals).dot(&(&x - 0.25));
        for level in available_levels() {
            let runtime = Runtime::new(level, 1);
            let mixture = Mixture::new(&runtime, &points, Divergence::Named(named), &origin, means.view(), &log_weights, 30.0).unwrap();
            let found = mixture.statistics(&runtime, None).unwrap();
            prop_assert!((found.log_likelihood - totals.ln().sum()).abs() < 1e-7);
            prop_assert!((&found.sums.slice(s![.., ..d]) - &expected).iter().all(|error| error.abs() < 1e-8));
        }
    }

    #[test]
    fn pruning_and_threads_change_nothing(seed: u64, d in 1..12_usize, k in 1..40_usize, kind in 0..4_usize, steps in 2..50_usize) {
        // Use a coarse grid, so that many scores tie.
        let x = sample(seed, (4000, d), steps);
        let single = x.mapv(|value| value as f32);
        let (double, single) = (Dense::new(x.as_slice().unwrap(), d).unwrap(), Dense::new(single.as_slice().unwrap(), d).unwrap());
        for level in available_levels() {
            for points in [&double as &dyn Points, &single] {
                let plain = fit(&Runtime::new(level, 1), points, Named::ALL[kind], k, Algorithm::Lloyd);
                prop_assert_eq!(plain, fit(&Runtime::new(level, 3), points, Named::ALL[kind], k, Algorithm::Pruned));
            }
        }
    }
}

#[test]
fn quantized_passes_give_the_labels_of_plain_ones() {
    for (seed, named) in (0..).zip(Named::ALL) {
        let (d, k) = (48 + 7 * seed as usize, 70 + 20 * seed as usize);
        let mut x = sample(seed, (1100, d), 7);
        // Rows that differ in only a few columns give many ties, and converge slowly.
        x.slice_mut(s![..800, 4..]).fill(0.5);
        let single = x.mapv(|value| value as f32);
        let double = Dense::new(x.as_slice().unwrap(), d).unwrap();
        let single = Dense::new(single.as_slice().unwrap(), d).unwrap();
        for level in available_levels() {
            for points in [&double as &dyn Points, &single] {
                let (runtime, divergence) = (Runtime::new(level, 1), Divergence::Named(named));
                let plain = fit(&runtime, points, named, k, Algorithm::Lloyd);
                assert_eq!(
                    plain,
                    fit(&Runtime::new(level, 3), points, named, k, Algorithm::Auto)
                );
                let low = Survey::of(&runtime, points, divergence).unwrap().low;
                let origin = origin(points, divergence, &low).unwrap();
                let scores = Scores::new(level, divergence, plain.0.view(), &origin).unwrap();
                assert_eq!(plain.1, predict(&runtime, points, &scores).unwrap());
            }
        }
    }
}
