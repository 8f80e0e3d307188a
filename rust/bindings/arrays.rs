//! Borrowing NumPy arrays.

use ndarray::{ArrayView, Dimension};
use numpy::{Element, PyArray1, PyReadonlyArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

pub type Flat<'py, T> = Bound<'py, PyArray1<T>>;

/// Borrows the values as a slice, and fails unless they are in C (row-major) order. The order is
/// checked here because rust-numpy's `as_slice` also accepts Fortran order.
pub fn slice<'a, T: Element, D: Dimension>(
    array: &'a PyReadonlyArray<'_, T, D>,
) -> PyResult<&'a [T]> {
    if !(array.is_c_contiguous() && array.is_aligned()) {
        return Err(PyValueError::new_err(
            "the native core needs aligned arrays in C order",
        ));
    }
    Ok(array.as_slice()?)
}

/// As [`slice`], with the shape.
pub fn view<'a, T: Element, D: Dimension>(
    array: &'a PyReadonlyArray<'_, T, D>,
) -> PyResult<ArrayView<'a, T, D>> {
    slice(array)?;
    Ok(array.as_array())
}
