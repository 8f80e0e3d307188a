//! The divergences: their domains, their values and their gradients.

use std::str::FromStr;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch};
use fearless_simd_macros::simd;
use ndarray::{Array1, Array2, ArrayView2, Axis, Zip};

use crate::error::{Error, Result};
use crate::numeric::elementary::LogRatio;
use crate::numeric::simd::{load, store};

/// A centre on the domain's boundary is moved this fraction of the way toward an interior point,
/// the *anchor*, so that its gradient is finite.
const JUST_INSIDE: f64 = 1e-12;

#[derive(Clone, Copy)]
pub enum Divergence<'a> {
    Named(Named),
    Own(&'a dyn Generator),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Named {
    Euclidean,
    Gkl,
    ItakuraSaito,
    Logistic,
}

/// A user's convex function, which generates a Bregman divergence. It is called on batches of rows
/// or centres, only on the calling thread, and never for each pair of a row and a centre.
pub trait Generator: Sync {
    /// The function's value at each row, which must be finite.
    fn values(&self, rows: ArrayView2<f64>) -> Result<Array1<f64>>;
    /// The gradient at each row, which may be infinite on the domain's boundary.
    fn gradients(&self, rows: ArrayView2<f64>) -> Result<Array2<f64>>;
}

impl Divergence<'_> {
    /// The built-in divergence with the same domain as this one. A user's divergence is assumed to
    /// accept any finite value.
    pub(super) fn with_same_domain(&self) -> Named {
        match *self {
            Self::Named(named) => named,
            Self::Own(_) => Named::Euclidean,
        }
    }

    /// Returns a copy of `centers` in which each coordinate on the domain's boundary is moved
    /// slightly toward the mean of the centres, so that the gradient is finite.
    pub fn inside(&self, centers: ArrayView2<f64>) -> Result<Array2<f64>> {
        match self {
            Self::Named(Named::Euclidean) => Ok(centers.to_owned()),
            _ => self.inside_toward(centers, &mean_row(centers)),
        }
    }

    pub(super) fn inside_toward(
        &self,
        centers: ArrayView2<f64>,
        anchor: &Array1<f64>,
    ) -> Result<Array2<f64>> {
        let nudged = |center: f64, anchor: f64| center + JUST_INSIDE * (anchor - center);
        let cells = Zip::from(centers).and_broadcast(anchor);
        Ok(match self {
            Self::Named(named) => {
                let (low, high) = named.interior();
                cells.map_collect(|&center, &anchor| match center {
                    _ if (low..=high).contains(&center) => center,
                    _ => nudged(center, anchor).clamp(low, high),
                })
            }
            Self::Own(generator) => {
                cells
                    .and(&generator.gradients(centers)?)
                    .map_collect(|&center, &anchor, slope| {
                        if slope.is_finite() {
                            center
                        } else {
                            nudged(center, anchor)
                        }
                    })
            }
        })
    }
}

pub(super) fn mean_row(rows: ArrayView2<f64>) -> Array1<f64> {
    let share = 1.0 / rows.nrows() as f64;
    rows.fold_axis(Axis(0), 0.0, |mean, value| mean + share * value)
}

impl FromStr for Named {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|named| named.name() == name);
        found.ok_or_else(|| Error::Invalid(format!("unknown divergence {name:?}")))
    }
}

impl Named {
    pub const ALL: [Self; 4] = [
        Self::Euclidean,
        Self::Gkl,
        Self::ItakuraSaito,
        Self::Logistic,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Euclidean => "euclidean",
            Self::Gkl => "gkl",
            Self::ItakuraSaito => "itakura_saito",
            Self::Logistic => "logistic",
        }
    }

    /// The least and greatest value allowed, and a description of that range for error messages.
    pub(super) fn domain(self) -> (f64, f64, &'static str) {
        match self {
            Self::Euclidean => (f64::MIN, f64::MAX, "finite values"),
            Self::Gkl => (0.0, f64::MAX, "x >= 0"),
            Self::ItakuraSaito => (0_f64.next_up(), f64::MAX, "x > 0"),
            Self::Logistic => (0.0, 1.0, "0 <= x <= 1"),
        }
    }

    /// The interval on which the gradient is finite.
    fn interior(self) -> (f64, f64) {
        match self {
            Self::Euclidean => (f64::MIN, f64::MAX),
            Self::Gkl | Self::ItakuraSaito => (f64::MIN_POSITIVE, f64::MAX),
            Self::Logistic => (f64::MIN_POSITIVE, 1_f64.next_down()),
        }
    }

    /// One column's term of the divergence from `x` to `center`, accurate even when they are close.
    #[inline(always)]
    pub(super) fn term<S: Simd>(self, simd: S, x: S::f64s, center: S::f64s) -> S::f64s {
        match self {
            Self::Euclidean => (x - center) * (x - center),
            Self::Gkl => gkl(simd, x, center),
            Self::ItakuraSaito => {
                let (log, excess) = (LogRatio::of(simd, x, center), (x - center) / center);
                let close = excess * log.contrast - log.tail;
                log.doublings
                    .simd_eq(0.0)
                    .select(close, excess - log.value())
            }
            Self::Logistic => gkl(simd, x, center) + gkl(simd, -x + 1.0, -center + 1.0),
        }
    }

    /// The generator's gradient at `center`, minus its gradient at `anchor`.
    #[inline(always)]
    fn slope<S: Simd>(self, simd: S, center: S::f64s, anchor: S::f64s) -> S::f64s {
        match self {
            Self::Euclidean => (center - anchor) * 2.0,
            Self::Gkl => LogRatio::of(simd, center, anchor).value(),
            Self::ItakuraSaito => (center - anchor) / anchor / center,
            Self::Logistic => {
                LogRatio::of(simd, center, anchor).value()
                    - LogRatio::of(simd, -center + 1.0, -anchor + 1.0).value()
            }
        }
    }

    /// [`Self::term`], element by element.
    pub(super) fn terms(self, level: Level, x: &[f64], centers: &[f64]) -> Vec<f64> {
        dispatch!(level, simd => elementwise::<_, false>(simd, self, x, centers))
    }

    /// [`Self::slope`], element by element.
    pub(super) fn slopes(self, level: Level, centers: &[f64], anchors: &[f64]) -> Vec<f64> {
        dispatch!(level, simd => elementwise::<_, true>(simd, self, centers, anchors))
    }
}

#[inline(always)]
fn gkl<S: Simd>(simd: S, x: S::f64s, center: S::f64s) -> S::f64s {
    let log = LogRatio::of(simd, x, center);
    let close = (x - center).mul_add(log.contrast, x * log.tail);
    let finite = log
        .doublings
        .simd_eq(0.0)
        .select(close, x.mul_add(log.value(), center - x));
    (center.simd_eq(0.0) & x.simd_gt(0.0)).select(S::f64s::splat(simd, f64::INFINITY), finite)
}

#[simd]
fn elementwise<S: Simd, const SLOPES: bool>(
    simd: S,
    named: Named,
    a: &[f64],
    b: &[f64],
) -> Vec<f64> {
    let mut out = vec![0.0; a.len()];
    for start in (0..a.len()).step_by(S::f64s::LEN) {
        let (a, b) = (load(simd, &a[start..]), load(simd, &b[start..]));
        let result = if SLOPES {
            named.slope(simd, a, b)
        } else {
            named.term(simd, a, b)
        };
        store(result, &mut out[start..]);
    }
    out
}
