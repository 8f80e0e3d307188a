//! A first pass over the data, which checks the domain and finds each column's range and sum.

use super::divergence::{Divergence, Named};
use super::points::{Points, Survey};
use super::scores::overflow;
use crate::error::{Error, Result, require};
use crate::runtime::{Runtime, block_rows, blocks, memory};

impl Survey {
    /// Fails on the first value outside the domain.
    pub fn of(runtime: &Runtime, points: &dyn Points, divergence: Divergence) -> Result<Self> {
        let (n_rows, n_columns) = (points.n_rows(), points.n_columns());
        let named = divergence.with_same_domain();
        let (least, greatest, _) = named.domain();
        let size = block_rows(n_rows, 8 * points.width()).max(4 * n_columns / points.width());
        let mut whole = Self::empty(n_columns);
        runtime.reduce(
            blocks(n_rows, size),
            8 * n_rows * points.width(),
            |runtime, rows| {
                let part = points.survey(runtime.level, rows.clone());
                // Detect NaN from the sum, because the minimum and maximum can ignore it.
                let sound = |j: usize| {
                    least <= part.low[j] && part.high[j] <= greatest && !part.sum[j].is_nan()
                };
                if (0..n_columns).all(sound) {
                    return Ok(part);
                }
                for row in rows {
                    check_row(points, named, row)?;
                }
                Err(overflow())
            },
            |part| {
                (0..n_columns)
                    .for_each(|j| whole.include(j, part.low[j], part.high[j], part.sum[j]))
            },
        )?;
        Ok(whole)
    }
}

fn check_row(points: &dyn Points, named: Named, row: usize) -> Result<()> {
    let (least, greatest, domain) = named.domain();
    let values = points.take(&[row])?;
    let outside = values
        .iter()
        .enumerate()
        .find(|(_, value)| !(least..=greatest).contains(value));
    let Some((column, &value)) = outside else {
        return Ok(());
    };
    let place = format!("row {row}, column {column}");
    Err(Error::Invalid(if value.is_finite() {
        // scikit-learn's estimator checks expect the words "Negative values in data".
        let opening = if value < 0.0 {
            "Negative values in data: the"
        } else {
            "The"
        };
        format!(
            "{opening} divergence '{}' needs {domain}, but {place} is {value:?}. Map the columns \
             into its domain with DomainScaler.",
            named.name()
        )
    } else {
        format!("Input contains NaN or infinity: {place} is {value}. Drop that row or fill it in.")
    }))
}

/// The point that rows are measured from, given each column's least value.
///
/// Its coordinates are values from the data, so integers stay integers. If the domain is bounded
/// below, small differences from that bound matter most, so the origin is each column's minimum.
/// Otherwise it is the median of up to 63 evenly spaced rows.
pub fn origin(points: &dyn Points, divergence: Divergence, low: &[f64]) -> Result<Vec<f64>> {
    require(points.n_rows() > 0, "there must be at least one row")?;
    if divergence.with_same_domain() != Named::Euclidean {
        return Ok(low.to_vec());
    }
    let rows = (0..points.n_rows()).step_by(points.n_rows().div_ceil(63));
    let (count, mut values) = (rows.len(), memory::filled(&[points.n_columns()], 0.0)?);
    // Collect only the non-zero entries, since sparse rows may have millions of columns. A column's
    // zeros are put back when its median is taken.
    let mut cells = Vec::new();
    for row in rows {
        points.write_row(row, &mut values);
        let nonzero = values.iter_mut().enumerate().filter(|(_, x)| **x != 0.0);
        cells.extend(nonzero.map(|(column, x)| (column, std::mem::take(x))));
    }
    cells.sort_by_key(|&(column, _)| column);
    for cells in cells.chunk_by(|a, b| a.0 == b.0) {
        let mut column: Vec<_> = cells.iter().map(|&(_, value)| value).collect();
        column.resize(count, 0.0);
        values[cells[0].0] = *column.select_nth_unstable_by(count / 2, f64::total_cmp).1;
    }
    Ok(values)
}
