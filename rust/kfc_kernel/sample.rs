//! Rows of training data.

use ndarray::ArrayView2;

use crate::error::{Result, require};

/// A matrix in C order, with at least one column.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    values: &'a [f32],
    pub width: usize,
}

impl<'a> Rows<'a> {
    pub fn new(matrix: ArrayView2<'a, f32>) -> Result<Self> {
        let (width, values) = (matrix.ncols(), matrix.to_slice().unwrap_or_default());
        require(
            width > 0 && values.len() == matrix.len(),
            "a matrix needs at least one column, and C order",
        )?;
        Ok(Self { values, width })
    }

    pub(super) fn from_flat(values: &'a [f32], width: usize) -> Self {
        Self { values, width }
    }

    pub fn count(&self) -> usize {
        self.values.len() / self.width
    }

    #[inline(always)]
    pub fn row(&self, row: usize) -> &'a [f32] {
        &self.values[row * self.width..][..self.width]
    }
}

/// Points with their targets, weights and groups.
#[derive(Clone, Copy)]
pub struct Sample<'a> {
    pub points: Rows<'a>,
    pub targets: Rows<'a>,
    pub weights: &'a [f32],
    /// Rows of one group are left out together.
    pub groups: &'a [u32],
}

impl<'a> Sample<'a> {
    pub fn new(
        points: ArrayView2<'a, f32>,
        targets: ArrayView2<'a, f32>,
        weights: &'a [f32],
        groups: &'a [u32],
    ) -> Result<Self> {
        let n_rows = weights.len();
        require(
            [points.nrows(), targets.nrows(), groups.len()] == [n_rows; 3],
            "the points, targets, weights and groups differ in length",
        )?;
        require(
            (1..1 << 30).contains(&n_rows),
            "a sample needs from one row to a billion",
        )?;
        require(
            points.iter().chain(&targets).all(|value| value.is_finite()),
            "the points and targets must be finite",
        )?;
        require(
            weights
                .iter()
                .all(|&weight| weight > 0.0 && weight.is_finite()),
            "the weights must be positive and finite",
        )?;
        Ok(Self {
            points: Rows::new(points)?,
            targets: Rows::new(targets)?,
            weights,
            groups,
        })
    }
}

pub fn squared_distance(left: &[f32], right: &[f32]) -> f32 {
    // Four running sums, which the compiler keeps in one vector.
    let ((left, left_rest), (right, right_rest)) = (left.as_chunks::<4>(), right.as_chunks::<4>());
    let mut sums = [0.0; 4];
    for (a, b) in left.iter().zip(right) {
        sums = std::array::from_fn(|i| sums[i] + (a[i] - b[i]).powi(2));
    }
    let rest = left_rest
        .iter()
        .zip(right_rest)
        .map(|(a, b)| (a - b).powi(2));
    (sums[0] + sums[2]) + (sums[1] + sums[3]) + rest.sum::<f32>()
}

/// Keeps the `count` (distance, row) pairs of least distance, in no order. The lower
/// row wins a tie.
pub fn keep_nearest(pairs: &mut Vec<(f32, u32)>, count: usize) {
    if count < pairs.len() {
        pairs.select_nth_unstable_by(count, |a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
        pairs.truncate(count);
    }
}
