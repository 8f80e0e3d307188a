//! Kernels, which map a scaled distance t (bandwidth times distance) to a weight, and
//! their derivatives.

use std::f64::consts::LN_2;

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::tile::{Tile, VECTORS, pow};
use crate::error::{Error, Result, require};
use crate::numeric::elementary::{decay, exp, ln};

/// This is added to each squared weight, so that squaring it again never gives a subnormal float.
/// Arithmetic on subnormal floats is a hundred times slower.
const NEGLIGIBLE: f64 = 1e-150;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kernel {
    /// exp(-t)
    Gaussian,
    /// exp(-t^power)
    Exponential(f64),
    /// cosh(t)^-power
    ReverseCosh(f64),
    /// 1 / (1 + t)
    Cauchy,
    /// max(1 - t, 0)^degree
    Polynomial(u8),
    /// 1 where t is below the threshold
    Window(f64),
}

impl Kernel {
    /// `parameter` is the kernel's power or threshold, if it has one.
    pub fn named(name: &str, parameter: f64) -> Result<Self> {
        require(
            parameter > 0.0 && parameter.is_finite(),
            "a kernel's parameter must be positive and finite",
        )?;
        Ok(match name {
            "gaussian" => Self::Gaussian,
            "exponential" if parameter == 1.0 => Self::Gaussian,
            "exponential" => Self::Exponential(parameter),
            "reverse_cosh" => Self::ReverseCosh(parameter),
            "cauchy" => Self::Cauchy,
            "epanechnikov" => Self::Polynomial(1),
            "biweight" => Self::Polynomial(2),
            "triweight" => Self::Polynomial(3),
            "cobra" => Self::Window(parameter),
            _ => return Err(Error::Invalid(format!("unknown kernel {name:?}"))),
        })
    }

    /// Whether weights are stored as exp(shift - exponent), where the shift is the least exponent
    /// so far. This is the log-sum-exp trick, which keeps a query's weights from all underflowing.
    pub(super) fn is_shifted(self) -> bool {
        matches!(
            self,
            Self::Gaussian | Self::Exponential(_) | Self::ReverseCosh(_)
        )
    }
}

/// Overwrites the kernel's arguments with weights or, if it is shifted, with their exponents.
#[simd]
pub fn evaluate<S: Simd>(simd: S, kernel: Kernel, values: &mut [Tile<S>]) {
    let (zero, one) = (S::f64s::splat(simd, 0.0), S::f64s::splat(simd, 1.0));
    let flat = values.as_flattened_mut();
    match kernel {
        Kernel::Gaussian => {}
        Kernel::Exponential(power) => {
            for t in flat {
                *t = pow(simd, *t, power);
            }
        }
        Kernel::ReverseCosh(power) => {
            for t in flat {
                *t = (*t + (ln(simd, exp(simd, *t * -2.0) + 1.0) - LN_2)) * power;
            }
        }
        Kernel::Cauchy => {
            for t in flat {
                *t = (*t + 1.0).recip();
            }
        }
        Kernel::Polynomial(degree) => {
            for t in flat {
                *t = integer_power::<S>(one, (one - *t).max(zero), degree);
            }
        }
        Kernel::Window(threshold) => {
            for t in flat {
                *t = t.simd_lt(threshold).select(one, zero);
            }
        }
    }
}

#[inline(always)]
fn integer_power<S: Simd>(factor: S::f64s, base: S::f64s, degree: u8) -> S::f64s {
    match degree {
        0 => factor,
        1 => factor * base,
        2 => factor * base * base,
        _ => factor * base * base * base,
    }
}

/// Lowers `shift` to the least of `values`, if that is smaller, and then sets the weights to
/// exp(rate * (shift - value)).
///
/// Returns the factor that rescales earlier weights to the new shift.
#[simd]
pub fn exponentiate<S: Simd>(
    simd: S,
    values: &[Tile<S>],
    rate: f64,
    shift: &mut Tile<S>,
    weights: &mut [Tile<S>],
) -> Tile<S> {
    let mut least = *shift;
    for tile in values {
        for v in 0..VECTORS {
            least[v] = least[v].min(tile[v]);
        }
    }
    for (weights, &tile) in weights.iter_mut().zip(values) {
        *weights = decay(simd, above::<S>(tile, least), rate);
    }
    let before = std::mem::replace(shift, least);
    decay(simd, above::<S>(before, least), rate)
}

#[inline(always)]
fn above<S: Simd>(mut tile: Tile<S>, least: Tile<S>) -> Tile<S> {
    for v in 0..VECTORS {
        tile[v] -= least[v];
    }
    tile
}

/// Squares Gaussian weights, which is the same as doubling the bandwidth and saves an `exp`.
#[inline(always)]
pub fn square<S: Simd>(weights: &mut [Tile<S>]) {
    for weight in weights.as_flattened_mut() {
        *weight = weight.mul_add(*weight, NEGLIGIBLE);
    }
}

/// Overwrites each scaled distance with the kernel's derivative there, given the `weights`.
#[simd]
pub fn differentiate<S: Simd>(
    simd: S,
    kernel: Kernel,
    weights: &[Tile<S>],
    values: &mut [Tile<S>],
) {
    let (zero, one) = (S::f64s::splat(simd, 0.0), S::f64s::splat(simd, 1.0));
    for (t, &weight) in values
        .as_flattened_mut()
        .iter_mut()
        .zip(weights.as_flattened())
    {
        let fall = match kernel {
            Kernel::Gaussian => weight,
            Kernel::Exponential(power) => {
                weight * power * pow(simd, *t, power) / t.max(f64::MIN_POSITIVE)
            }
            Kernel::ReverseCosh(power) => {
                let decay = exp(simd, *t * -2.0);
                weight * power * (one - decay) / (one + decay)
            }
            Kernel::Cauchy => weight * weight,
            Kernel::Polynomial(degree) => {
                integer_power::<S>(one * f64::from(degree), one - *t, degree.saturating_sub(1))
            }
            Kernel::Window(_) => zero,
        };
        *t = weight.simd_gt(0.0).select(-fall, zero);
    }
}
