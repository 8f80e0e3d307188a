//! Allocation that fails with an error where `vec!` would abort the process.

use ndarray::Array2;

use crate::error::{Error, Result};

/// A flat array of the given shape. Use it for every size that the user controls.
pub fn filled<T: Clone>(shape: &[usize], value: T) -> Result<Vec<T>> {
    let too_large = || Error::Memory(shape.to_vec());
    let length = shape
        .iter()
        .try_fold(1_usize, |length, &side| length.checked_mul(side))
        .ok_or_else(too_large)?;
    let mut values = Vec::new();
    values.try_reserve_exact(length).map_err(|_| too_large())?;
    values.resize(length, value);
    Ok(values)
}

/// A matrix of zeros in C order.
pub fn zeros<T: Clone + Default>(n_rows: usize, n_columns: usize) -> Result<Array2<T>> {
    let values = filled(&[n_rows, n_columns], T::default())?;
    Array2::from_shape_vec((n_rows, n_columns), values)
        .map_err(|_| Error::Memory(vec![n_rows, n_columns]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn absurd_sizes_are_errors() {
        assert!(matches!(
            filled(&[1 << 40, 1 << 40], 0.0),
            Err(Error::Memory(_))
        ));
        assert!(matches!(
            zeros::<f64>(1 << 30, 1 << 28),
            Err(Error::Memory(_))
        ));
    }
}
