//! An exact Gaussian process on a few rows: the Cholesky factor of K, the kernel matrix plus noise.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{
    LltParams, cholesky_in_place, cholesky_in_place_scratch,
};
use faer::linalg::matmul::matmul;
use faer::linalg::triangular_inverse::invert_lower_triangular;
use faer::linalg::triangular_solve::{
    solve_lower_triangular_in_place, solve_upper_triangular_in_place,
};
use faer::traits::RealField;
use faer::{Accum, Auto, Mat, MatMut, MatRef, Par};
use fearless_simd::{Level, dispatch};

use super::kernel::{Kernel, Panel, fill_gram, padded_square};
use super::sample::Sample;
use crate::error::{Result, require};

const NOT_DEFINITE: &str = "the kernel matrix is not positive definite";

pub struct Process<'a> {
    pub points: Vec<&'a [f32]>,
    pub panel: Panel,
    factor: Mat<f32>,
    /// Y, a column for each output.
    pub targets: Mat<f32>,
    /// α = K⁻¹ Y.
    pub coefficients: Mat<f32>,
}

impl<'a> Process<'a> {
    /// Fits the process to `rows` of `sample`. If rounding makes K indefinite, it retries with
    /// increasing jitter on the diagonal.
    pub fn fit(level: Level, sample: &Sample<'a>, rows: &[u32], kernel: Kernel) -> Result<Self> {
        let size = rows.len();
        let row = |index: usize| rows[index] as usize;
        let points: Vec<_> = (0..size).map(|i| sample.points.row(row(i))).collect();
        let panel = Panel::new(level, &points, sample.points.width);
        let mut factor = padded_square(size);
        let factored = [0.0, 3e-4, 1e-2, 1.0].into_iter().any(|jitter| {
            dispatch!(level, simd => fill_gram(simd, kernel, &panel, &points, &mut factor));
            for i in 0..size {
                factor[(i, i)] += kernel.noise(sample.weights[row(i)]) + jitter;
            }
            cholesky(factor.subrows_mut(0, size))
        });
        require(factored, NOT_DEFINITE)?;
        let targets = Mat::from_fn(size, sample.targets.width, |i, output| {
            sample.targets.row(row(i))[output]
        });
        let mut coefficients = targets.clone();
        solve(factor.subrows(0, size), coefficients.as_mut());
        Ok(Self {
            points,
            panel,
            factor,
            targets,
            coefficients,
        })
    }

    pub fn size(&self) -> usize {
        self.points.len()
    }

    /// The lower triangular W for which WᵀW is the block of K⁻¹ of the last `count` rows.
    ///
    /// It is the inverse of the factor's last block, so its cost depends on `count` alone.
    pub fn inverse_factor(&self, count: usize) -> Mat<f32> {
        let start = self.size() - count;
        let mut inverse = Mat::zeros(count, count);
        let block = self.factor.submatrix(start, start, count, count);
        invert_lower_triangular(inverse.as_mut(), block, Par::Seq);
        inverse
    }
}

/// (K⁻¹)_gg, the precision of a group g given the other rows. Solving it for α_g gives the group's
/// errors when it is left out.
pub enum Precision {
    Row(f32),
    /// The Cholesky factor. Forming WᵀW squares the condition number, so it is in float64.
    Group(Mat<f64>),
}

impl Precision {
    /// The precision of the `count` rows from `start` on, indexed as in
    /// [`Process::inverse_factor`].
    pub fn new(inverse: &Mat<f32>, start: usize, count: usize) -> Result<Self> {
        let columns = inverse.submatrix(start, start, inverse.nrows() - start, count);
        if count == 1 {
            return Ok(Self::Row(columns.col(0).transpose() * columns.col(0)));
        }
        let (columns, mut block) = (widen(columns), Mat::zeros(count, count));
        matmul(
            &mut block,
            Accum::Replace,
            columns.transpose(),
            &columns,
            1.0,
            Par::Seq,
        );
        require(cholesky(block.as_mut()), NOT_DEFINITE)?;
        Ok(Self::Group(block))
    }

    pub fn solve(&self, mut sides: MatMut<f32>) {
        match self {
            Self::Row(precision) => sides
                .row_mut(0)
                .iter_mut()
                .for_each(|side| *side /= precision),
            Self::Group(factor) => {
                let mut wide = widen(sides.as_ref());
                solve(factor.as_ref(), wide.as_mut());
                faer::zip!(&mut sides, &wide)
                    .for_each(|faer::unzip!(side, value)| *side = *value as f32);
            }
        }
    }
}

fn widen(matrix: MatRef<f32>) -> Mat<f64> {
    Mat::from_fn(matrix.nrows(), matrix.ncols(), |i, j| matrix[(i, j)].into())
}

/// Overwrites the lower triangle with its Cholesky factor. Returns false if the matrix is not
/// positive definite.
fn cholesky<T: RealField>(matrix: MatMut<T>) -> bool {
    // On leaves of 1,200 rows, this block size measured 5% faster than the default of 128.
    let settings = LltParams {
        block_size: 192,
        ..Auto::<T>::auto()
    }
    .into();
    let room = cholesky_in_place_scratch::<T>(matrix.nrows(), Par::Seq, settings);
    let mut scratch = MemBuffer::new(room);
    let stack = MemStack::new(&mut scratch);
    cholesky_in_place(matrix, Default::default(), Par::Seq, stack, settings).is_ok()
}

/// Overwrites `sides` with the solution of the system whose Cholesky factor is `factor`.
fn solve<T: RealField>(factor: MatRef<T>, mut sides: MatMut<T>) {
    solve_lower_triangular_in_place(factor, sides.as_mut(), Par::Seq);
    solve_upper_triangular_in_place(factor.transpose(), sides, Par::Seq);
}
