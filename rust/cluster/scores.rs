//! Affine scores: a row's nearest centre is the one with the largest score.
//!
//! For any origin o and anchor c in the domain,
//!
//! ```text
//! D(x, μ) = D(x, c) - D(o, c) - [(∇φ(μ) - ∇φ(c))·(x - o) - D(o, μ)]
//! ```
//!
//! and the bracket is the score. Measuring x from o and gradients from c avoids cancellation when
//! the data have a large offset.

use fearless_simd::Level;
use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Axis, aview1};

use super::divergence::{Divergence, Generator, Named, mean_row};
use crate::error::{Error, Result, require};

/// Centre k scores `slopes[k]·(x - origin) + offsets[k]`.
#[derive(Clone)]
pub struct Scores {
    pub slopes: Array2<f64>,
    pub offsets: Array1<f64>,
    pub origin: Vec<f64>,
}

impl Scores {
    pub fn new(
        level: Level,
        divergence: Divergence,
        centers: ArrayView2<f64>,
        origin: &[f64],
    ) -> Result<Self> {
        require(
            !centers.is_empty(),
            "k-means needs at least one centre and one column",
        )?;
        require(
            centers.ncols() == origin.len(),
            "the centres and the origin differ in width",
        )?;
        let anchor = anchor(divergence, mean_row(centers), origin)?;
        Self::anchored(level, divergence, centers, origin, &anchor)
    }

    pub(super) fn anchored(
        level: Level,
        divergence: Divergence,
        centers: ArrayView2<f64>,
        origin: &[f64],
        anchor: &Array1<f64>,
    ) -> Result<Self> {
        let centers = divergence.inside_toward(centers, anchor)?;
        let (slopes, offsets) = match divergence {
            Divergence::Named(named) => named_scores(level, named, &centers, origin, anchor),
            Divergence::Own(generator) => own_scores(generator, &centers, aview1(origin), anchor)?,
        };
        Ok(Self {
            slopes: in_c_order(slopes),
            offsets,
            origin: origin.to_vec(),
        })
    }

    pub fn n_centers(&self) -> usize {
        self.offsets.len()
    }

    /// The largest norm of a centre's slopes and the largest absolute offset. Together they bound
    /// the rounding error of a score.
    pub(super) fn extremes(&self) -> (f64, f64) {
        let squares = self.slopes.rows().into_iter().map(|row| row.dot(&row));
        let sizes = self.offsets.iter().map(|offset| offset.abs());
        (
            squares.fold(0.0, f64::max).sqrt(),
            sizes.fold(0.0, f64::max),
        )
    }
}

/// The anchor c, from which gradients are measured. `middle` is a central point of the data.
pub(super) fn anchor(
    divergence: Divergence,
    middle: Array1<f64>,
    origin: &[f64],
) -> Result<Array1<f64>> {
    if let Divergence::Named(Named::Euclidean) = divergence {
        // Use the origin as the anchor. It is a median, so it is robust to outliers.
        return Ok(aview1(origin).to_owned());
    }
    Ok(divergence
        .inside(middle.view().insert_axis(Axis(0)))?
        .remove_axis(Axis(0)))
}

fn in_c_order(matrix: Array2<f64>) -> Array2<f64> {
    if matrix.is_standard_layout() {
        return matrix;
    }
    matrix.as_standard_layout().into_owned()
}

pub(super) fn overflow() -> Error {
    Error::Invalid(
        "The divergences overflow: some values are too large or too small. Rescale the columns, \
         for example with DomainScaler."
            .into(),
    )
}

fn named_scores(
    level: Level,
    named: Named,
    centers: &Array2<f64>,
    origin: &[f64],
    anchor: &Array1<f64>,
) -> (Array2<f64>, Array1<f64>) {
    let (n_centers, width) = centers.dim();
    let flat: Vec<f64> = centers.iter().copied().collect();
    let slopes = named.slopes(level, &flat, &anchor.to_vec().repeat(n_centers));
    let terms = named.terms(level, &origin.repeat(n_centers), &flat);
    (
        Array2::from_shape_vec(centers.dim(), slopes).expect("one slope for each coordinate"),
        terms
            .chunks(width)
            .map(|terms| -aview1(terms).sum())
            .collect(),
    )
}

fn own_scores(
    generator: &dyn Generator,
    centers: &Array2<f64>,
    origin: ArrayView1<f64>,
    anchor: &Array1<f64>,
) -> Result<(Array2<f64>, Array1<f64>)> {
    // A gradient can still be infinite only in a column where all centres agree. Such a column
    // cannot affect the choice of centre, so its gradient is set to 0.
    let gradients_at = |rows| -> Result<Array2<f64>> {
        Ok(generator
            .gradients(rows)?
            .mapv(|slope| if slope.is_finite() { slope } else { 0.0 }))
    };
    let gradients = gradients_at(centers.view())?;
    let at_origin = generator.values(origin.insert_axis(Axis(0)))?[0];
    let rise = (&gradients * (&origin - centers)).sum_axis(Axis(1));
    let offsets = generator.values(centers.view())? - at_origin + rise;
    Ok((
        gradients - gradients_at(anchor.view().insert_axis(Axis(0)))?,
        offsets,
    ))
}
