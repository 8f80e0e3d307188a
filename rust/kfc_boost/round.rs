//! The shape of one round: which features it reads, and how it assigns rows to clusters.

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use crate::numeric::simd::{load, store};

/// The maximum number of features that a round clusters.
pub const N_CLUSTERED: usize = 4;
/// The coefficients of a local model: an intercept, then one for each input.
pub const N_TERMS: usize = 8;

/// A cluster's linear discriminant: an offset, then a slope for each clustered feature. A row
/// belongs to the cluster whose discriminant is highest.
pub type Discriminant = [f32; 1 + N_CLUSTERED];

#[derive(Clone)]
pub struct Round {
    /// The clustered features, padded by repeating the last one with a slope of zero.
    pub clustered: [u32; N_CLUSTERED],
    pub inputs: [u32; N_TERMS - 1],
    pub discriminants: Vec<Discriminant>,
}

impl Round {
    pub fn n_clusters(&self) -> usize {
        self.discriminants.len()
    }
}

/// The `clustered` features without the padding.
#[inline(always)]
pub fn distinct(clustered: &[u32]) -> &[u32] {
    let repeats = clustered.windows(2).filter(|pair| pair[0] == pair[1]);
    &clustered[..clustered.len() - repeats.count()]
}

/// Gives each row the cluster of highest discriminant; ties go to the first.
#[inline(always)]
pub fn assign<'a, S: Simd>(
    simd: S,
    discriminants: &[Discriminant],
    clustered: &[u32],
    feature: impl Fn(u32) -> &'a [f32],
    labels: &mut [u32],
) {
    match *distinct(clustered) {
        [a] => assign_by(simd, discriminants, [a].map(feature), labels),
        [a, b] => assign_by(simd, discriminants, [a, b].map(feature), labels),
        [a, b, c] => assign_by(simd, discriminants, [a, b, c].map(feature), labels),
        [a, b, c, d] => assign_by(simd, discriminants, [a, b, c, d].map(feature), labels),
        _ => labels.fill(0),
    }
}

#[simd]
#[allow(clippy::needless_range_loop)]
fn assign_by<S: Simd, const N: usize>(
    simd: S,
    discriminants: &[Discriminant],
    features: [&[f32]; N],
    labels: &mut [u32],
) {
    // Process two SIMD vectors of rows at a time, so that their running maxima overlap in time.
    let lanes = S::f32s::LEN;
    for (index, labels) in labels.chunks_mut(2 * lanes).enumerate() {
        let middle = lanes.min(labels.len());
        let mut best = [S::f32s::splat(simd, f32::NEG_INFINITY); 2];
        let mut nearest = [S::u32s::splat(simd, 0); 2];
        let mut points = [[best[0]; N]; 2];
        for half in 0..2 {
            for i in 0..N {
                points[half][i] = load(simd, &features[i][2 * lanes * index + half * middle..]);
            }
        }
        for (cluster, discriminant) in (0_u32..).zip(discriminants) {
            for half in 0..2 {
                let mut score = S::f32s::splat(simd, discriminant[0]);
                for i in 0..N {
                    score = points[half][i].mul_add(discriminant[1 + i], score);
                }
                let wins = score.simd_gt(best[half]);
                nearest[half] = wins.select(S::u32s::splat(simd, cluster), nearest[half]);
                best[half] = best[half].max(score);
            }
        }
        store(nearest[0], labels);
        store(nearest[1], &mut labels[middle..]);
    }
}
