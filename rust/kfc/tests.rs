use ndarray::{Array1, Array2, Array3, Axis, array};

use super::{Layout, Response, moments, solve};
use crate::numeric::simd::available_levels;
use crate::runtime::{Random, Runtime};

#[test]
fn moments_are_the_plain_sums_at_every_level() {
    let (n_rows, mut random) = (701, Random::new(0, 0));
    let design = Array2::from_shape_fn((n_rows, 4), |_| random.uniform() - 0.5);
    let labels = Array3::from_shape_fn((1, n_rows, 1), |_| random.below(2) as u32);
    let targets: Vec<_> = (0..n_rows).map(|_| random.below(2) as f64).collect();
    let weights: Vec<_> = (0..n_rows).map(|_| random.uniform()).collect();
    let (inputs, coefficients) = (array![[3, 1]], array![[0.5, -1.0], [2.0, 0.0]]);
    let layout = Layout::new(design.view(), labels.view(), None, inputs.view(), &[2]).unwrap();
    let response = Response {
        offsets: &vec![0.25; n_rows],
        targets: &targets,
        weights: &weights,
        logistic: true,
        coefficients: coefficients.as_slice().unwrap(),
    };
    let (mut gram, mut gradient) = (
        Array3::<f64>::zeros((2, 2, 4)),
        Array2::<f64>::zeros((2, 2)),
    );
    let mut loss = Array1::<f64>::zeros(2);
    for (row, &label) in labels.iter().enumerate() {
        let (cluster, terms) = (label as usize, array![design[[row, 3]], design[[row, 1]]]);
        let fitted = 1.0 / (1.0 + f64::exp(-0.25 - terms.dot(&coefficients.row(cluster))));
        let residual = targets[row] - fitted;
        for ((i, j), sum) in gram.index_axis_mut(Axis(0), cluster).indexed_iter_mut() {
            *sum += weights[row] * fitted * (1.0 - fitted) * terms[i] * design[[row, j]];
        }
        gradient
            .row_mut(cluster)
            .scaled_add(weights[row] * residual, &terms);
        loss[cluster] -= weights[row] * (1.0 - residual.abs()).ln();
    }
    for level in available_levels() {
        let found = moments(
            &Runtime::new(level, 2),
            &layout,
            &response,
            &[true; 2],
            true,
        )
        .unwrap();
        let errors = (found.gram - &gram)
            .into_iter()
            .chain(found.gradient - &gradient)
            .chain(found.loss - &loss);
        assert!(errors.map(f64::abs).all(|error| error < 1e-10));
    }
}

#[test]
fn a_ragged_batch_of_systems_is_solved_at_every_level() {
    let mut random = Random::new(0, 0);
    let matrices = Array3::from_shape_fn((37, 5, 5), |(system, i, j)| {
        1.0 / (1 + i + j) as f64 + if i == j { 1.0 + system as f64 } else { 0.0 }
    });
    let sides = Array3::from_shape_fn((37, 2, 5), |_| random.uniform());
    for level in available_levels() {
        let solved = solve(&Runtime::new(level, 2), matrices.view(), sides.view()).unwrap();
        for (system, matrix) in matrices.outer_iter().enumerate() {
            let products = solved.index_axis(Axis(0), system).dot(&matrix);
            let errors = products - sides.index_axis(Axis(0), system);
            assert!(errors.iter().all(|error| error.abs() < 1e-12));
        }
    }
}
