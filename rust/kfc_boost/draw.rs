//! Drawing a round: its columns, its number of clusters and its clustering.

use ndarray::Array2;

use super::columns::ColumnSampler;
use super::round::{Discriminant, N_CLUSTERED, Round};
use super::sample::Sample;
use crate::cluster::{self, Algorithm, Assignment, Dense, Divergence, Named, Scores, Stop};
use crate::error::{Result, require};
use crate::runtime::{Random, Runtime};

/// A round's k-means runs on this many sampled rows for each cluster: a rough partition is enough.
const ROWS_PER_CENTER: usize = 8;
/// The fewest training rows for each local model, on average. A cluster has one for each output.
const ROWS_PER_MODEL: usize = 12;
/// The largest `max_clusters` that is accepted.
const MAX_CLUSTERS: usize = 1 << 15;

pub struct RoundSampler<'a> {
    pub(super) columns: ColumnSampler,
    /// For each column, the offset and the factor that take its rank feature into (0, 1).
    domain: &'a [[f64; 2]],
    divergences: &'a [Named],
    max_clusters: usize,
    /// Whether local models may use ranks as inputs. Ranks are constant outside the training range,
    /// so a model of them does not extrapolate.
    ranked_inputs: bool,
    seed: u64,
}

impl<'a> RoundSampler<'a> {
    /// `prior` has each column's positive sampling weight before the first round.
    pub fn new(
        prior: &[f64],
        domain: &'a [[f64; 2]],
        divergences: &'a [Named],
        max_clusters: usize,
        ranked_inputs: bool,
        seed: u64,
    ) -> Result<Self> {
        let complete = prior.len() == domain.len() && !divergences.is_empty();
        require(
            complete,
            "rounds need a domain for each column, and a divergence",
        )?;
        require(
            (1..=MAX_CLUSTERS).contains(&max_clusters),
            "max_clusters is out of range",
        )?;
        Ok(Self {
            columns: ColumnSampler::new(prior),
            domain,
            divergences,
            max_clusters,
            ranked_inputs,
            seed,
        })
    }

    pub(super) fn n_columns(&self) -> usize {
        self.domain.len()
    }

    /// `sample` holds all of the `n_rows` training rows, or a random draw of them.
    pub(super) fn round(
        &self,
        runtime: &Runtime,
        sample: &Sample,
        n_rows: usize,
        index: usize,
    ) -> Result<Round> {
        let mut random = Random::new(self.seed, index as u64);
        let columns = self.columns.draw(&mut random);
        let clustered = &columns[..1 + random.below(columns.len().min(N_CLUSTERED))];
        // The inputs are all ranks or all values. If there are more inputs than columns, the two
        // kinds alternate on each repeat of the columns.
        let first_kind = random.below(2);
        let input = |i: usize| {
            let as_rank = self.ranked_inputs && (first_kind + i / columns.len()).is_multiple_of(2);
            (usize::from(!as_rank) * self.n_columns() + columns[i % columns.len()]) as u32
        };
        // The number of clusters grows with the rounds, so early stopping also limits it.
        let finest = (16 + index / 8)
            .min(n_rows / (ROWS_PER_MODEL * sample.n_outputs()))
            .min(self.max_clusters);
        let n_clusters = (finest >> random.below(5)).max(2).min(self.max_clusters);
        let divergence = Divergence::Named(self.divergences[index % self.divergences.len()]);
        let points = self.points(sample, clustered, n_clusters * ROWS_PER_CENTER, &mut random);
        let scores = cluster(runtime, &points, divergence, n_clusters)?;
        Ok(Round {
            clustered: std::array::from_fn(|i| clustered[i.min(clustered.len() - 1)] as u32),
            inputs: std::array::from_fn(input),
            discriminants: self.discriminants(&scores, clustered),
        })
    }

    /// Samples `count` rows of these columns' ranks, mapped into (0, 1) to suit every divergence.
    fn points(
        &self,
        sample: &Sample,
        columns: &[usize],
        count: usize,
        random: &mut Random,
    ) -> Array2<f64> {
        let rows: Vec<_> = (0..count).map(|_| random.below(sample.n_rows())).collect();
        Array2::from_shape_fn((count, columns.len()), |(i, j)| {
            let [offset, factor] = self.domain[columns[j]];
            offset + factor * f64::from(sample.table[columns[j] * sample.n_rows() + rows[i]])
        })
    }

    /// The k-means scores, rewritten as functions of the table's features.
    fn discriminants(&self, scores: &Scores, columns: &[usize]) -> Vec<Discriminant> {
        let discriminant = |center: usize| {
            let (mut discriminant, mut intercept) =
                (Discriminant::default(), scores.offsets[center]);
            for (j, &column) in columns.iter().enumerate() {
                let ([offset, factor], slope) = (self.domain[column], scores.slopes[[center, j]]);
                intercept += slope * (offset - scores.origin[j]);
                discriminant[1 + j] = (slope * factor) as f32;
            }
            discriminant[0] = intercept as f32;
            discriminant
        };
        (0..scores.n_centers()).map(discriminant).collect()
    }
}

/// One Lloyd step from the first `n_clusters` distinct points, or from all if there are fewer.
///
/// k-means++ is not used: it costs more than the rest of a small round, and does not improve the
/// boosted model.
fn cluster(
    runtime: &Runtime,
    points: &Array2<f64>,
    divergence: Divergence,
    n_clusters: usize,
) -> Result<Scores> {
    let (middle, width) = (vec![0.5; points.ncols()], points.ncols());
    let values = points.as_slice().unwrap_or_default();
    let mut distinct: Vec<&[f64]> = Vec::new();
    for point in values.chunks(width) {
        if distinct.len() < n_clusters && !distinct.contains(&point) {
            distinct.push(point);
        }
    }
    let (points, n_clusters) = (Dense::new(values, width)?, distinct.len());
    let start = Array2::from_shape_fn((n_clusters, width), |(i, j)| distinct[i][j]);
    let mut rows = Assignment::new(
        &points,
        None,
        divergence,
        &middle,
        n_clusters,
        Algorithm::Lloyd,
    )?;
    let stop = Stop {
        max_iter: 1,
        shift: 0.0,
    };
    let centers = cluster::lloyd(runtime, &mut rows, divergence, &middle, start, stop)?.centers;
    Scores::new(runtime.level, divergence, centers.view(), &middle)
}
