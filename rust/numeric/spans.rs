//! Arrays whose rows are cut into consecutive spans, one for each cluster or view.

use std::ops::Range;

use ndarray::{Array3, ArrayViewMut, Axis, Dimension};

use crate::error::{Error, Result};
use crate::runtime::memory;

/// Consecutive ranges of the given lengths, from 0.
pub fn spans(lengths: &[u32]) -> impl Iterator<Item = Range<usize>> {
    lengths.iter().scan(0, |end, &length| {
        let start = std::mem::replace(end, *end + length as usize);
        Some(start..*end)
    })
}

/// Cuts the first axis into consecutive `spans`.
pub fn split_rows<'a, D: Dimension>(
    array: ArrayViewMut<'a, f64, D>,
    spans: &[Range<usize>],
) -> impl Iterator<Item = ArrayViewMut<'a, f64, D>> {
    spans.iter().scan(Some(array), |rest, span| {
        let (part, later) = rest.take()?.split_at(Axis(0), span.len());
        *rest = Some(later);
        Some(part)
    })
}

pub fn zeros(shape: [usize; 3]) -> Result<Array3<f64>> {
    Array3::from_shape_vec(shape, memory::filled(&shape, 0.0)?)
        .map_err(|_| Error::Memory(shape.into()))
}
