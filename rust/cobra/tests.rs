//! Tests every available SIMD instruction set against scalar versions of the formulas.

use ndarray::{Array2, ArrayView1, array, s};

use super::*;
use crate::numeric::simd::available_levels;
use crate::runtime::{Random, Runtime};

const KERNELS: [Kernel; 8] = [
    Kernel::Gaussian,
    Kernel::Exponential(1.7),
    Kernel::ReverseCosh(0.6),
    Kernel::Cauchy,
    Kernel::Polynomial(1),
    Kernel::Polynomial(2),
    Kernel::Polynomial(3),
    Kernel::Window(0.51),
];
const DISTANCES: [Distance; 8] = [
    Distance::SquaredEuclidean,
    Distance::Euclidean,
    Distance::Manhattan,
    Distance::Chebyshev,
    Distance::Minkowski(3.0),
    Distance::Hamming,
    Distance::Agreement { rank: 3, width: 1 },
    Distance::Agreement { rank: 1, width: 2 },
];

/// Values on a coarse grid, so that ties and zero distances occur.
fn table(n_rows: usize, n_columns: usize, seed: u64) -> Array2<f64> {
    let mut random = Random::new(seed, 0);
    Array2::from_shape_simple_fn((n_rows, n_columns), || random.below(5) as f64 * 0.37)
}

fn plain_distance(term: &Term, x: ArrayView1<f64>, y: ArrayView1<f64>) -> f64 {
    let gaps: Vec<f64> = term.columns.clone().map(|j| (x[j] - y[j]).abs()).collect();
    let total = |power| gaps.iter().map(|gap| gap.powf(power)).sum::<f64>();
    let largest = |gaps: &[f64]| gaps.iter().copied().fold(0.0, f64::max);
    match term.distance {
        Distance::SquaredEuclidean => total(2.0),
        Distance::Euclidean => total(2.0).sqrt(),
        Distance::Manhattan => total(1.0),
        Distance::Chebyshev => largest(&gaps),
        Distance::Minkowski(power) => total(power).powf(1.0 / power),
        Distance::Hamming => gaps.iter().filter(|&&g| g > 0.0).count() as f64 / gaps.len() as f64,
        Distance::Agreement { rank, width } => {
            let mut experts: Vec<f64> = gaps.chunks(width).map(largest).collect();
            experts.sort_by(f64::total_cmp);
            experts[rank - 1]
        }
    }
}

fn plain_kernel(kernel: Kernel, t: f64) -> f64 {
    match kernel {
        Kernel::Gaussian => (-t).exp(),
        Kernel::Exponential(power) => (-t.powf(power)).exp(),
        Kernel::ReverseCosh(power) => t.cosh().powf(-power),
        Kernel::Cauchy => 1.0 / (1.0 + t),
        Kernel::Polynomial(degree) => (1.0 - t).max(0.0).powi(degree.into()),
        Kernel::Window(threshold) => f64::from(t < threshold),
    }
}

fn term(distance: Distance, columns: std::ops::Range<usize>) -> Term {
    Term { distance, columns }
}

#[test]
fn sums_and_slopes_match_the_definitions() {
    let (points, payload) = (table(101, 6, 0), table(101, 3, 1));
    let queries = points.slice(s![..35, ..]);
    let groups: Vec<f64> = (0..101).map(|row| f64::from(row % 7)).collect();
    let bandwidths = array![[0.3, 0.1], [0.6, 0.2], [2.4, 0.8], [0.0, 1.1]];
    // Distances and kernels are independent steps, so not every combination needs a test.
    for (kernel, distance) in KERNELS.into_iter().zip(DISTANCES) {
        let terms = [term(Distance::Manhattan, 0..2), term(distance, 2..6)];
        let plain = |query: usize, column: usize, first: f64, second: f64| -> f64 {
            let others = (0..101).filter(|&row| groups[row] != groups[query]);
            let share = |row| {
                let far = |term| plain_distance(term, points.row(query), points.row(row));
                let t = first * far(&terms[0]) + second * far(&terms[1]);
                plain_kernel(kernel, t) * payload[[row, column]]
            };
            others.map(share).sum()
        };
        let pairs = Pairs::new(queries, points.view(), &terms, kernel, bandwidths.view());
        let pairs = pairs.unwrap().leaving_out(&groups[..35], &groups).unwrap();
        for level in available_levels() {
            let found = sums(&Runtime::new(level, 1), &pairs, payload.view(), true).unwrap();
            for (query, candidate) in [(0, 0), (9, 1), (33, 2), (34, 3)] {
                let (first, second) = (bandwidths[[candidate, 0]], bandwidths[[candidate, 1]]);
                let unshift = (-found.shifts[[query, candidate]]).exp();
                for column in 0..3 {
                    let at = |a: f64, b: f64| plain(query, column, first * a, second * b);
                    let layer = |l: usize| found.values[[query, 9 * candidate + 3 * l + column]];
                    let (up, down) = (1.0 + 1e-6, 1.0 - 1e-6);
                    let errors = [
                        (layer(0) * unshift - at(1.0, 1.0)) * 1e4,
                        layer(1) * unshift - (at(up, 1.0) - at(down, 1.0)) / 2e-6,
                        layer(2) * unshift - (at(1.0, up) - at(1.0, down)) / 2e-6,
                    ];
                    let close = errors.iter().all(|error| error.abs() < 1e-6);
                    assert!(close, "{kernel:?} {distance:?} {level:?} {errors:?}");
                }
            }
        }
    }
}

#[test]
fn bits_depend_on_neither_threads_nor_batch() {
    let (queries, points, payload) = (table(300, 4, 0), table(100, 4, 1), table(100, 2, 2));
    let (terms, bandwidths) = ([term(Distance::Euclidean, 0..4)], array![[3.0], [6.0]]);
    for level in available_levels() {
        let run = |first: usize, threads| {
            let queries = queries.slice(s![first.., ..]);
            let kernel = Kernel::Gaussian;
            let pairs = Pairs::new(queries, points.view(), &terms, kernel, bandwidths.view());
            let runtime = Runtime::new(level, threads);
            sums(&runtime, &pairs.unwrap(), payload.view(), false).unwrap()
        };
        let whole = run(0, 1).values;
        assert_eq!(whole, run(0, 3).values);
        assert_eq!(whole.row(299), run(299, 1).values.row(0));
    }
}

#[test]
fn single_weights_follow_the_kernel_or_count_alike() {
    let (queries, points) = (array![[1.0], [50.0]], array![[0.0], [1.0], [2.0], [9.0]]);
    let (terms, bandwidths) = ([term(Distance::Manhattan, 0..1)], array![[0.5]]);
    let (kernel, mass) = (Kernel::Polynomial(1), [1.0, 1.0, 1.0, 1.0]);
    let pairs = Pairs::new(
        queries.view(),
        points.view(),
        &terms,
        kernel,
        bandwidths.view(),
    );
    let pairs = pairs.unwrap();
    for level in available_levels() {
        let runtime = Runtime::new(level, 1);
        let (rows, weights) = heaviest(&runtime, &pairs, &[1.0], &mass, &mass, 2).unwrap();
        assert_eq!(rows, array![[1, 0], [0, 1]]);
        assert_eq!(weights, array![[0.5, 0.25], [0.25, 0.25]]);
        let squares = squared_weights(&runtime, &pairs, &[1.0], &mass, &mass).unwrap();
        assert_eq!(squares, [0.375, 0.25]);
        let rows = quantiles(&runtime, &pairs, &[1.0], &mass, &[0.0, 0.5, 1.0]).unwrap();
        assert_eq!(rows, array![[0, 1, 2], [0, 1, 3]]);
    }
}

#[test]
fn local_ridge_solves_each_row() {
    // With a penalty of 1 the first system is [[3, 1], [1, 4]] x = [5, 9], so x = (1, 2).
    let moments = array![[2.0, 1.0, 3.0, 5.0, 9.0], [2.0, 0.0, 0.0, 6.0, 0.0]];
    let features = array![[1.0, 10.0], [1.0, 7.0]];
    for level in available_levels() {
        let runtime = Runtime::new(level, 1);
        for (penalty, expected) in [(1.0, [21.0, 2.0]), (0.0, [27.2, 3.0])] {
            let found = local_ridge(&runtime, moments.view(), features.view(), penalty).unwrap();
            assert!((0..2).all(|row| (found[row] - expected[row]).abs() < 1e-12));
        }
    }
}

#[test]
fn mismatched_shapes_are_errors() {
    let (points, one) = (table(5, 2, 0), array![[1.0]]);
    for bad in [
        term(Distance::Manhattan, 0..3),
        term(Distance::Manhattan, 1..1),
        term(Distance::Agreement { rank: 3, width: 1 }, 0..2),
        term(Distance::Agreement { rank: 1, width: 0 }, 0..2),
    ] {
        let (terms, points) = ([bad], points.view());
        assert!(Pairs::new(points, points, &terms, Kernel::Cauchy, one.view()).is_err());
    }
}
