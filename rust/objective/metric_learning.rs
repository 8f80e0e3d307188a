//! The loss of held-out predictions, which metric learning minimises.

use faer::{Mat, MatRef};

/// The ε of [`Loss::Log`].
const SOFTNESS: f32 = 0.01;

#[derive(Clone, Copy)]
pub enum Loss<'a> {
    /// Half the squared error.
    Squared,
    /// The log loss. The targets are class indicators minus the class frequencies π, which this
    /// variant holds. Two classes have one target column, for the second class.
    ///
    /// A predicted indicator s has the logit log π + a (s − π) + b log(r(s) / r(π)), where
    /// r(s) = s + √(s² + ε) is a smooth ramp. The `slopes` are a and b.
    Log(&'a [f32]),
}

pub struct Evaluation {
    /// The weighted sum of the rows' losses.
    pub value: f64,
    /// The derivative of `value` with respect to each error.
    pub errors: Mat<f32>,
    /// The derivatives of `value` with respect to the slopes a and b.
    pub slopes: [f32; 2],
}

impl Loss<'_> {
    /// Whether this loss applies to targets with `n_outputs` columns.
    pub fn fits(&self, n_outputs: usize) -> bool {
        match *self {
            Self::Squared => true,
            Self::Log(frequencies) => {
                frequencies.len() == n_outputs.max(2)
                    && frequencies.iter().all(|&share| share > 0.0)
            }
        }
    }

    /// `errors` are the targets minus their predictions.
    pub fn evaluate(
        &self,
        targets: MatRef<f32>,
        errors: MatRef<f32>,
        weights: &[f32],
        slopes: [f32; 2],
    ) -> Evaluation {
        match *self {
            Self::Squared => squared_error(errors, weights),
            Self::Log(frequencies) => log_loss(frequencies, targets, errors, weights, slopes),
        }
    }
}

fn squared_error(errors: MatRef<f32>, weights: &[f32]) -> Evaluation {
    let rows = errors.row_iter().zip(weights);
    let terms = rows.flat_map(|(row, weight)| row.iter().map(move |error| weight * error * error));
    Evaluation {
        value: terms.map(f64::from).sum::<f64>() / 2.0,
        errors: Mat::from_fn(errors.nrows(), errors.ncols(), |i, j| {
            weights[i] * errors[(i, j)]
        }),
        slopes: [0.0; 2],
    }
}

/// log r(s), and its derivative.
fn log_ramp(s: f32) -> (f32, f32) {
    let root = (s * s + SOFTNESS).sqrt();
    // For negative s, s + root loses precision to cancellation; this equal quotient does not.
    let ramp = if s < 0.0 {
        SOFTNESS / (root - s)
    } else {
        s + root
    };
    (ramp.ln(), root.recip())
}

fn log_loss(
    frequencies: &[f32],
    targets: MatRef<f32>,
    errors: MatRef<f32>,
    weights: &[f32],
    [a, b]: [f32; 2],
) -> Evaluation {
    let column_and_sign = |class: usize| match errors.ncols() {
        1 => (0, 2.0 * class as f32 - 1.0),
        _ => (class, 1.0),
    };
    let at_frequencies: Vec<_> = frequencies
        .iter()
        .map(|&share| (share.ln(), log_ramp(share).0))
        .collect();
    let mut total = Evaluation {
        value: 0.0,
        errors: Mat::zeros(errors.nrows(), errors.ncols()),
        slopes: [0.0; 2],
    };
    // For each class: the logit, and its derivatives in a, b and s.
    let mut terms = vec![[0.0; 4]; frequencies.len()];
    for (i, &weight) in weights.iter().enumerate() {
        for (class, term) in terms.iter_mut().enumerate() {
            let ((j, sign), (log_share, base_log)) =
                (column_and_sign(class), at_frequencies[class]);
            let excess = sign * (targets[(i, j)] - errors[(i, j)]);
            let (log, slope) = log_ramp(frequencies[class] + excess);
            *term = [
                log_share + a * excess + b * (log - base_log),
                excess,
                log - base_log,
                a + b * slope,
            ];
        }
        let largest = terms.iter().map(|term| term[0]).fold(f32::MIN, f32::max);
        let normalizer = largest
            + terms
                .iter()
                .map(|term| (term[0] - largest).exp())
                .sum::<f32>()
                .ln();
        for (class, &[logit, d_a, d_b, d_s]) in terms.iter().enumerate() {
            let (j, sign) = column_and_sign(class);
            let indicator = frequencies[class] + sign * targets[(i, j)];
            let d_logit = weight * ((logit - normalizer).exp() - indicator);
            total.value += f64::from(weight * indicator * (normalizer - logit));
            total.errors[(i, j)] -= sign * d_logit * d_s;
            total.slopes[0] += d_logit * d_a;
            total.slopes[1] += d_logit * d_b;
        }
    }
    total
}
