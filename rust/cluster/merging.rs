//! Ward's agglomeration under a divergence.
//!
//! Merging two clusters with weights v, w and means a, b into their mean m raises the inertia by
//! `v D(a, m) + w D(b, m)`. In a mixture it also lowers the total entropy of the labels by
//! `v ln((v + w) / v) + w ln((v + w) / w)`. The cost of a merge is that rise minus `entropy_weight`
//! times that fall, so two halves of a large cluster merge before a small cluster is absorbed.

use ndarray::{Array1, Array2, Axis, Zip};

use super::dense::Dense;
use super::distances::Ruler;
use super::divergence::Divergence;
use crate::error::{Result, require};
use crate::runtime::{Runtime, memory};

struct Clusters {
    means: Array2<f64>,
    weights: Vec<f64>,
    entropy_weight: f64,
}

/// Merges the cheapest pair of clusters until `n_clusters` are left, and returns their means
/// and weights.
pub fn merge_down(
    runtime: &Runtime,
    divergence: Divergence,
    means: Array2<f64>,
    weights: Vec<f64>,
    entropy_weight: f64,
    n_clusters: usize,
) -> Result<(Array2<f64>, Vec<f64>)> {
    require(
        weights.len() == means.nrows() && means.ncols() > 0 && n_clusters > 0,
        "merging needs one weight a cluster, and a cluster to keep",
    )?;
    let mut left: Vec<_> = (0..weights.len()).collect();
    let mut clusters = Clusters {
        means,
        weights,
        entropy_weight,
    };
    // A pair's cost is stored in the lower triangle, at [larger index, smaller index].
    let mut costs = memory::zeros::<f64>(left.len(), left.len())?;
    let mut changed = left.clone();
    while left.len() > n_clusters {
        while let Some(a) = changed.pop() {
            // Skip the clusters still in `changed`, which are the first entries of `left`. Each
            // computes its cost with `a` when its own turn comes.
            let others = left[changed.len()..].iter().filter(|&&b| b != a);
            let others: Vec<_> = others.copied().collect();
            for (&b, cost) in others
                .iter()
                .zip(clusters.costs(runtime, divergence, a, &others)?)
            {
                costs[[a.max(b), a.min(b)]] = cost;
            }
            runtime.check_interrupt()?;
        }
        let pairs = (1..left.len()).flat_map(|i| (0..i).map(move |j| (i, j)));
        let cost = |&(i, j): &(usize, usize)| costs[[left[i], left[j]]];
        let cheapest = pairs.min_by(|p, q| cost(p).total_cmp(&cost(q)));
        let (later, earlier) = cheapest.expect("at least two clusters");
        let (gone, kept) = (left.remove(later), left[earlier]);
        let mean = clusters.merged_mean(kept, gone);
        clusters.means.row_mut(kept).assign(&mean);
        clusters.weights[kept] += clusters.weights[gone];
        changed.push(kept);
    }
    let weights = left.iter().map(|&kept| clusters.weights[kept]).collect();
    Ok((clusters.means.select(Axis(0), &left), weights))
}

impl Clusters {
    fn merged_mean(&self, a: usize, b: usize) -> Array1<f64> {
        let share = self.weights[b] / (self.weights[a] + self.weights[b]).max(f64::MIN_POSITIVE);
        Zip::from(self.means.row(a))
            .and(self.means.row(b))
            .map_collect(|&a, &b| (a + share * (b - a)).max(a.min(b)).min(a.max(b)))
    }

    /// The cost of merging `a` with each of `others`.
    fn costs(
        &self,
        runtime: &Runtime,
        divergence: Divergence,
        a: usize,
        others: &[usize],
    ) -> Result<Vec<f64>> {
        if others.is_empty() {
            return Ok(Vec::new());
        }
        let width = self.means.ncols();
        let (mut parts, mut merged) = (Vec::<f64>::new(), memory::zeros(others.len(), width)?);
        for (&b, mut mean) in others.iter().zip(merged.rows_mut()) {
            mean.assign(&self.merged_mean(a, b));
            parts.extend(self.means.row(a).iter().chain(self.means.row(b)));
        }
        let (parts, merged) = (
            Dense::new(&parts, width)?,
            divergence.inside(merged.view())?,
        );
        let labels: Vec<_> = (0..others.len() as u32).flat_map(|i| [i, i]).collect();
        let ruler = Ruler::new(runtime, &parts, divergence, merged.view())?;
        let found = ruler.assigned(runtime, 0..labels.len(), &labels)?;
        let cost = |(&b, pair): (&usize, &[f64])| {
            let total = self.weights[a] + self.weights[b];
            let part = |weight: f64, divergence: f64| match weight {
                0.0 => 0.0,
                _ => weight * (divergence - self.entropy_weight * (total.ln() - weight.ln())),
            };
            part(self.weights[a], pair[0]) + part(self.weights[b], pair[1])
        };
        Ok(others.iter().zip(found.chunks(2)).map(cost).collect())
    }
}
