//! The losses of boosting. Each lane (element) of a SIMD vector belongs to one fold's model.

use fearless_simd::prelude::*;

use crate::error::{Result, require};
use crate::numeric::elementary::exp;

/// The cap on |log mean|. Beyond it, a power of the mean could overflow a sum.
const MAX_LOG_MEAN: f64 = 100.0;
/// The half-width of the pinball loss's smoothed corner, as a multiple of the error scale.
const ROUNDING: f64 = 0.1;
/// The floor under |error| in the pinball curvature, as a multiple of the error scale. Without it,
/// a few well-fitted rows would inflate the curvature and stall their cluster.
const CURVATURE_FLOOR: f64 = 0.3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Loss {
    Squared,
    /// Log loss, with the logit link for two classes and the softmax for more.
    Log {
        n_classes: usize,
    },
    Pinball {
        quantile: f64,
    },
    Huber {
        threshold: f64,
    },
    /// Tweedie deviance, with the log link. A power of 1 is Poisson, and 2 is gamma.
    Tweedie {
        power: f64,
    },
}

impl Loss {
    pub fn n_outputs(self) -> usize {
        match self {
            Self::Log { n_classes } if n_classes > 2 => n_classes,
            _ => 1,
        }
    }

    /// Checks that the parameter is in range, and that every target is in the loss's domain.
    pub fn check(self, targets: &[f64]) -> Result<()> {
        let (valid, domain) = match self {
            Self::Squared => (true, f64::MIN..f64::INFINITY),
            Self::Log { n_classes } => (n_classes > 1, 0.0..n_classes as f64),
            Self::Pinball { quantile } => {
                (0.0 < quantile && quantile < 1.0, f64::MIN..f64::INFINITY)
            }
            Self::Huber { threshold } => (threshold > 0.0, f64::MIN..f64::INFINITY),
            Self::Tweedie { power } => ((1.0..=2.0).contains(&power), 0.0..f64::INFINITY),
        };
        require(valid, "the parameter of the loss is out of range")?;
        let inside = targets.iter().all(|target| domain.contains(target));
        require(inside, "a target is outside the domain of the loss")
    }
}

/// A loss at one row, with what a Newton step needs.
pub struct Expansion<S: Simd> {
    /// The loss, on the scale of scikit-learn's metric.
    pub loss: S::f64s,
    /// The negative gradient with respect to the score.
    pub residual: S::f64s,
    /// The Hessian, or a positive stand-in for it.
    pub curvature: S::f64s,
}

/// The pinball loss max(q r, (q - 1) r) of the error r. The gradient is smoothed near r = 0, and
/// the curvature is the weight of iteratively reweighted least squares.
#[inline(always)]
pub fn pinball<S: Simd>(error: S::f64s, quantile: f64, error_scale: f64) -> Expansion<S> {
    Expansion {
        loss: (error * quantile).max(error * (quantile - 1.0)),
        residual: (error * (0.5 / (ROUNDING * error_scale)))
            .max(-0.5)
            .min(0.5)
            + (quantile - 0.5),
        curvature: error.abs().max(CURVATURE_FLOOR * error_scale).recip() * 0.5,
    }
}

/// The Huber loss: r² / 2 up to the threshold, and linear beyond. The curvature is the weight of
/// iteratively reweighted least squares.
#[inline(always)]
pub fn huber<S: Simd>(error: S::f64s, threshold: f64) -> Expansion<S> {
    let clipped = error.max(-threshold).min(threshold);
    Expansion {
        loss: clipped * (error - clipped * 0.5),
        residual: clipped,
        curvature: error.abs().max(threshold).recip() * threshold,
    }
}

/// The deviance of the mean μ = exp(score).
///
/// The curvature μ^(1-p) (y + μ) / 2 has the same expected value as the Hessian. It is used instead
/// because it keeps a row's Newton step, 2 (y - μ) / (y + μ), between -2 and 2.
#[inline(always)]
pub fn tweedie<S: Simd>(simd: S, score: S::f64s, target: f64, power: f64) -> Expansion<S> {
    let score = score.max(-MAX_LOG_MEAN).min(MAX_LOG_MEAN);
    let (mean, a, b) = (exp(simd, score), 1.0 - power, 2.0 - power);
    let factor = exp(simd, score * a);
    let log_ratio = || -score + target.max(f64::MIN_POSITIVE).ln();
    let half_deviance = if a == 0.0 {
        log_ratio() * target + mean - target
    } else if b == 0.0 {
        factor * target - log_ratio() - 1.0
    } else {
        factor * (mean * b.recip() - target / a) + target.powf(b) / (a * b)
    };
    Expansion {
        loss: half_deviance * 2.0,
        residual: factor * (-mean + target),
        curvature: factor * (mean + target) * 0.5,
    }
}
