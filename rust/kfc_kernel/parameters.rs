//! The unconstrained parameters of metric learning, and the loss's gradient with respect to them.

use faer::MatRef;
use fearless_simd::Level;

use super::gradient::{LeftOut, product};
use super::kernel::Kernel;
use super::metric::{Metric, locate};
use super::sample::{Rows, Sample};
use crate::error::{Result, require};
use crate::objective::metric_learning::Loss;

/// The number of linear pieces in a *warp*, the increasing transform of one input.
const PIECES: usize = 16;
/// The weight of an adjacent piece when a warp's shape is smoothed; see [`smooth`].
const COUPLING: f32 = 0.37;

/// The parameters of the metric and the kernel. The same type holds their gradient.
#[derive(Clone, Debug, PartialEq)]
pub struct Parameters {
    /// The log of the ridge, the logit of the smoothness, and the two slopes of [`Loss::Log`].
    pub scalars: Vec<f32>,
    /// For each input, the log of its warp's rise. A warp is an increasing piecewise linear
    /// transform, and its rise, warp(1) - warp(0), is the input's inverse length scale.
    pub scales: Vec<f32>,
    /// (inputs, pieces): logits. After smoothing, their softmax divides the rise among the pieces.
    pub shapes: Vec<f32>,
    /// The square mixing matrix of [`Metric`].
    pub map: Vec<f32>,
}

impl Parameters {
    /// The initial parameters: linear warps with the given rises, and the identity as
    /// mixing matrix.
    pub fn start(rises: &[f32]) -> Self {
        let width = rises.len();
        Self {
            scalars: vec![0.2_f32.ln(), 0.5, 1.0, 0.8],
            scales: rises.iter().map(|rise| rise.ln()).collect(),
            shapes: vec![0.0; width * PIECES],
            map: (0..width * width)
                .map(|i| f32::from(i % (width + 1) == 0))
                .collect(),
        }
    }

    pub fn parts(&mut self) -> [&mut [f32]; 4] {
        [
            &mut self.scalars,
            &mut self.scales,
            &mut self.shapes,
            &mut self.map,
        ]
    }

    /// Keeps the slopes of [`Loss::Log`] non-negative. A negative slope would reward predictions
    /// that fall as the row's own target rises.
    pub(super) fn clamp_slopes(&mut self) {
        for slope in &mut self.scalars[2..] {
            *slope = slope.max(0.0);
        }
    }

    pub fn kernel(&self) -> Kernel {
        Kernel {
            ridge: self.scalars[0].exp(),
            smoothness: (1.0 + (-self.scalars[1]).exp()).recip(),
        }
    }

    /// The warps of [`Metric`], row after row. Each is centred on 0.
    pub fn warps(&self) -> Vec<f32> {
        let mut warps = Vec::new();
        for (scale, shape) in self.scales.iter().zip(self.shapes.chunks(PIECES)) {
            let steps: Vec<_> = smooth(shape).into_iter().map(f32::exp).collect();
            let unit = scale.exp() / steps.iter().sum::<f32>();
            let mut value = -scale.exp() / 2.0;
            warps.push(value);
            for step in steps {
                value += unit * step;
                warps.push(value);
            }
        }
        warps
    }

    /// Checks that these parameters, `sample` and `loss` fit together.
    pub fn check(&self, sample: &Sample, loss: Loss) -> Result<()> {
        let width = sample.points.width;
        let lengths = [&self.scalars, &self.scales, &self.shapes, &self.map].map(Vec::len);
        require(
            lengths == [4, width, width * PIECES, width * width] && loss.fits(sample.targets.width),
            "the parameters or the class frequencies do not fit the sample",
        )
    }

    /// Maps some rows of `inputs` to points in the learned space.
    pub(super) fn embed(&self, level: Level, inputs: Rows, rows: &[u32]) -> Result<Embedding> {
        let warps = self.warps();
        let metric = Metric::new(
            Rows::from_flat(&warps, PIECES + 1),
            Rows::from_flat(&self.map, inputs.width),
        )?;
        let warped = metric.warp(rows.iter().map(|&row| inputs.row(row as usize)));
        let mut points = vec![0.0; warped.len()];
        metric.mix(level, &warped, &mut points);
        Ok(Embedding {
            warps,
            warped,
            points,
        })
    }

    /// The leave-one-group-out loss of `rows`, which are sorted by group.
    pub fn loss(&self, level: Level, sample: &Sample, rows: &[u32], loss: Loss) -> Result<f64> {
        self.leave_out(level, sample, rows, loss, |left_out, _| left_out.loss.value)
    }

    /// The gradient of [`Self::loss`].
    pub fn gradient(
        &self,
        level: Level,
        sample: &Sample,
        rows: &[u32],
        loss: Loss,
    ) -> Result<Self> {
        self.leave_out(level, sample, rows, loss, |left_out, embedding| {
            let (gradient, kernel, width) =
                (left_out.gradient(level), self.kernel(), self.scales.len());
            let warped = MatRef::from_row_major_slice(&embedding.warped, rows.len(), width);
            let map = MatRef::from_row_major_slice(&self.map, width, width);
            let d_map = product(gradient.points.transpose(), warped);
            let d_warped = product(map, gradient.points.transpose());

            let mut d_warps = vec![0.0; embedding.warps.len()];
            for (i, &row) in rows.iter().enumerate() {
                let entries = sample
                    .points
                    .row(row as usize)
                    .iter()
                    .zip(d_warped.col_as_slice(i));
                for (d_warp, (&input, slope)) in d_warps.chunks_mut(PIECES + 1).zip(entries) {
                    let (piece, along) = locate(input, PIECES);
                    d_warp[piece] += slope * (1.0 - along);
                    d_warp[piece + 1] += slope * along;
                }
            }
            let pairs = embedding
                .warps
                .chunks(PIECES + 1)
                .zip(d_warps.chunks(PIECES + 1));
            let (scales, shapes): (Vec<_>, Vec<_>) = pairs
                .map(|(warp, d_warp)| chain_to_shape(warp, d_warp))
                .unzip();
            let (w, [a, b]) = (kernel.smoothness, left_out.loss.slopes);
            Self {
                scalars: vec![
                    kernel.ridge * gradient.ridge,
                    w * (1.0 - w) * gradient.smoothness,
                    a,
                    b,
                ],
                scales,
                shapes: shapes.concat(),
                map: (0..width)
                    .flat_map(|i| d_map.col_as_slice(i))
                    .copied()
                    .collect(),
            }
        })
    }

    fn leave_out<T>(
        &self,
        level: Level,
        sample: &Sample,
        rows: &[u32],
        loss: Loss,
        then: impl FnOnce(&LeftOut, &Embedding) -> T,
    ) -> Result<T> {
        let embedding = self.embed(level, sample.points, rows)?;
        let rows = rows.iter().map(|&row| row as usize);
        let targets: Vec<_> = rows
            .clone()
            .flat_map(|row| sample.targets.row(row))
            .copied()
            .collect();
        let (weights, groups): (Vec<_>, Vec<_>) = rows
            .map(|row| (sample.weights[row], sample.groups[row]))
            .unzip();
        let batch = Sample {
            points: Rows::from_flat(&embedding.points, sample.points.width),
            targets: Rows::from_flat(&targets, sample.targets.width),
            weights: &weights,
            groups: &groups,
        };
        let slopes = [self.scalars[2], self.scalars[3]];
        Ok(then(
            &LeftOut::new(level, &batch, self.kernel(), loss, slopes)?,
            &embedding,
        ))
    }
}

/// Embedded points, with the intermediate values that the chain rule needs.
pub(super) struct Embedding {
    warps: Vec<f32>,
    warped: Vec<f32>,
    pub points: Vec<f32>,
}

/// Σⱼ COUPLING^|i − j| xⱼ, so that nearby pieces move together. The operator is its own transpose.
fn smooth(values: &[f32]) -> Vec<f32> {
    let (mut sums, mut from_left, mut from_right) = (values.to_vec(), 0.0, 0.0);
    for (i, j) in (0..values.len()).zip((0..values.len()).rev()) {
        sums[i] += from_left;
        sums[j] += from_right;
        (from_left, from_right) = (
            COUPLING * (from_left + values[i]),
            COUPLING * (from_right + values[j]),
        );
    }
    sums
}

/// The chain rule from the gradient in a warp's values to the gradients in its scale and its shape.
fn chain_to_shape(warp: &[f32], d_warp: &[f32]) -> (f32, Vec<f32>) {
    let step = |piece: usize| warp[piece + 1] - warp[piece];
    // A piece's increment raises every later value. The centring can be ignored, since shifting all
    // values changes no distance.
    let (mut d_logs, mut later) = (vec![0.0; PIECES], 0.0);
    for piece in (0..PIECES).rev() {
        later += d_warp[piece + 1];
        d_logs[piece] = later * step(piece);
    }
    let d_scale: f32 = d_logs.iter().sum();
    for (piece, d_log) in d_logs.iter_mut().enumerate() {
        *d_log -= d_scale * step(piece) / (warp[PIECES] - warp[0]);
    }
    (d_scale, smooth(&d_logs))
}
