//! Tests each routine against its definition, on every available SIMD instruction set.

use ndarray::{Array1, Array2, Array3, Axis, s};
use proptest::prelude::*;

use super::*;
use crate::numeric::simd::available_levels;
use crate::runtime::{Random, Runtime};

const RIDGE: f64 = 0.3;

#[derive(Debug)]
struct Problem {
    values: Array3<f64>,
    confidence: Array2<f64>,
    loadings: Array2<f64>,
    offsets: Array2<f64>,
}

impl Problem {
    /// Only the first `gappy` columns have missing values, so with few of them the patterns repeat.
    fn new(shape: [usize; 4], gappy: usize, per_cell: bool) -> Self {
        let [n_rows, n_layers, n_columns, rank] = shape;
        let mut random = Random::new(n_rows as u64, 0);
        let mut values = Array3::from_shape_fn((n_rows, n_layers, n_columns), |_| random.uniform());
        for mut row in values.outer_iter_mut() {
            for mut cell in row.columns_mut().into_iter().take(gappy) {
                if random.uniform() < 0.4 {
                    cell.fill(f64::NAN);
                }
            }
        }
        let mut draw = |shape| Array2::from_shape_fn(shape, |_| random.uniform());
        Self {
            values,
            confidence: draw((if per_cell { n_rows } else { 1 }, n_columns)),
            loadings: draw((n_columns, rank)) - 0.5,
            offsets: draw((n_layers, n_columns)),
        }
    }

    fn cells(&self) -> Cells<'_> {
        Cells::new(self.values.view(), self.confidence.view(), 0).unwrap()
    }

    fn model(&self, ridge: f64) -> Model {
        Model::new(self.loadings.view(), self.offsets.view(), ridge).unwrap()
    }

    /// Checks that the gradient vanishes at `factors`, and sums the equations entry by entry.
    fn check(&self, factors: &Array3<f64>, equations: &Equations) {
        let (mut grams, mut targets) = (equations.grams.clone(), equations.targets.clone());
        let (mut gradient, mut loss) = (factors * RIDGE, RIDGE * factors.pow2().sum());
        for ((row, layer, column), value) in self.values.indexed_iter().filter(|c| !c.1.is_nan()) {
            let confidence = self.confidence[[row % self.confidence.nrows(), column]];
            let value = value - self.offsets[[layer, column]];
            let (own, loadings) = (factors.slice(s![row, layer, ..]), self.loadings.row(column));
            let residual = value - own.dot(&loadings);
            loss += confidence * residual * residual;
            let mut gradient = gradient.slice_mut(s![row, layer, ..]);
            gradient.scaled_add(-confidence * residual, &loadings);
            targets
                .row_mut(column)
                .scaled_add(-confidence * value, &own);
            let outer = &own.insert_axis(Axis(1)) * &own;
            grams
                .slice_mut(s![column, .., ..])
                .scaled_add(-confidence, &outer);
        }
        assert!((loss - equations.loss).abs() < 1e-9);
        let flat = factors.to_shape((factors.len() / self.loadings.ncols(), self.loadings.ncols()));
        let flat = flat.unwrap();
        let factor_gram = flat.t().dot(&flat) - &equations.factor_gram;
        let mut errors = (gradient.iter().chain(&grams)).chain(targets.iter().chain(&factor_gram));
        assert!(errors.all(|error| error.abs() < 1e-9));
    }
}

fn runtimes() -> impl Iterator<Item = Runtime<'static>> {
    available_levels()
        .into_iter()
        .map(|level| Runtime::new(level, 1))
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48,
        rng_seed: proptest::test_runner::RngSeed::Fixed(0),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_sweep_matches_the_definitions(
        shape in (1..260_usize, 1..4_usize, 1..80_usize, 1..12_usize),
        gappy in prop_oneof![0..3_usize, Just(80)],
        per_cell: bool,
    ) {
        let problem = Problem::new(shape.into(), gappy, per_cell);
        let (cells, model) = (problem.cells(), problem.model(RIDGE));
        for runtime in runtimes() {
            let equations = model.sweep(&runtime, &cells, false, true).unwrap();
            problem.check(&equations.factors, &equations);
            prop_assert_eq!(model.fold_in(&runtime, &cells).unwrap(), equations.factors);
        }
    }
}

#[test]
fn a_row_gets_the_same_bits_alone_as_in_a_shared_pattern() {
    let problem = Problem::new([300, 2, 11, 7], 1, false);
    let model = problem.model(RIDGE);
    for runtime in runtimes() {
        let together = model.fold_in(&runtime, &problem.cells()).unwrap();
        for row in [0, 157, 299] {
            let rows = s![row..=row, .., ..];
            let alone = Cells::new(problem.values.slice(rows), problem.confidence.view(), 0);
            assert_eq!(
                model.fold_in(&runtime, &alone.unwrap()).unwrap(),
                together.slice(rows)
            );
        }
    }
}

#[test]
fn a_posterior_sweep_adds_the_variance_and_the_log_determinant() {
    let mut problem = Problem::new([29, 2, 1, 1], 0, false);
    problem.offsets.fill(0.0);
    let confidence = problem.confidence[[0, 0]];
    let precision = RIDGE + confidence * problem.loadings[[0, 0]].powi(2);
    let (cells, model) = (problem.cells(), problem.model(RIDGE));
    for runtime in runtimes() {
        let plain = model.sweep(&runtime, &cells, false, false).unwrap();
        let posterior = model.sweep(&runtime, &cells, true, false).unwrap();
        let variance = posterior.grams.sum() - plain.grams.sum();
        assert!((variance - 58.0 * confidence / precision).abs() < 1e-10);
        assert!((posterior.loss - plain.loss - 58.0 * precision.ln()).abs() < 1e-10);
        let totals = model.fold_in(&runtime, &cells).unwrap().sum_axis(Axis(0)) * confidence;
        assert!((posterior.totals - totals).abs().sum() < 1e-10);
    }
}

#[test]
fn sparse_rows_match_dense_ones() {
    let mut problem = Problem::new([53, 1, 150, 9], 150, true);
    problem.offsets.fill(0.0);
    let (mut starts, mut columns) = (vec![0], Vec::new());
    let (mut values, mut confidence) = (Vec::new(), Vec::new());
    for (row, cells) in problem.values.outer_iter().enumerate() {
        for (column, &value) in cells.iter().enumerate().filter(|cell| !cell.1.is_nan()) {
            columns.push(column);
            values.push(value);
            confidence.push(problem.confidence[[row, column]]);
        }
        starts.push(values.len());
    }
    let sparse = SparseCells {
        starts: &starts,
        columns: &columns,
        values: &values,
        confidence: &confidence,
        side: "row",
    };
    for runtime in runtimes() {
        let (factors, loss) = sparse
            .fold_in(&runtime, problem.loadings.view(), RIDGE)
            .unwrap();
        let dense = problem
            .model(RIDGE)
            .sweep(&runtime, &problem.cells(), false, false);
        let equations = Equations {
            loss,
            ..dense.unwrap()
        };
        problem.check(&factors.insert_axis(Axis(1)), &equations);
        assert!(
            sparse
                .fold_in(&runtime, problem.loadings.slice(s![..9, ..]), RIDGE)
                .is_err()
        );
    }
}

#[test]
fn column_systems_are_solved_for_every_right_hand_side() {
    let problem = Problem::new([40, 1, 31, 5], 31, true);
    let right = Array3::from_shape_fn((31, 2, 5), |(i, j, k)| (i + 3 * j + k * k) as f64);
    for runtime in runtimes() {
        let equations = problem
            .model(RIDGE)
            .sweep(&runtime, &problem.cells(), false, false);
        let grams = equations.unwrap().grams;
        let solutions = solve(&runtime, grams.view(), right.view(), RIDGE, "column").unwrap();
        for (i, j) in (0..31).flat_map(|i| [(i, 0), (i, 1)]) {
            let solution = solutions.slice(s![i, j, ..]);
            let product: Array1<f64> =
                grams.index_axis(Axis(0), i).dot(&solution) + &solution * RIDGE;
            assert!((product - right.slice(s![i, j, ..])).abs().sum() < 1e-9);
        }
    }
}

#[test]
fn a_singular_row_is_named() {
    let mut problem = Problem::new([90, 1, 8, 6], 0, false);
    problem.values.slice_mut(s![77, .., ..]).fill(f64::NAN);
    for runtime in runtimes() {
        let error = problem
            .model(0.0)
            .fold_in(&runtime, &problem.cells())
            .unwrap_err();
        assert!(error.to_string().contains("row 77 "));
    }
}
