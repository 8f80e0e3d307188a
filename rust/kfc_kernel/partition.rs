//! Recursive k-means, which cuts the points into leaves (`cells`) of bounded size in near-linear
//! time. A leaf holds its *own* rows, and a *halo* of nearby rows from other leaves.

use ndarray::Array2;

use super::sample::{Rows, keep_nearest, squared_distance};
use crate::cluster::{Algorithm, Assignment, Dense, Divergence, Named, Stop, lloyd};
use crate::error::Result;
use crate::runtime::{Random, Runtime};

/// The most children of a node.
const BRANCHING: usize = 16;
/// k-means runs on a subsample of this many rows for each centre.
const ROWS_PER_CENTER: usize = 256;
/// The fraction of `cell_size` that a leaf's own rows should fill. The halo takes the rest.
const USUAL_SHARE: f64 = 0.6;
/// A node is split if its own rows exceed this fraction of `cell_size`.
const MAX_SHARE: f64 = 0.85;

/// The rows of a node.
#[derive(Default)]
pub struct Region {
    /// The rows that belong to this node.
    pub own: Vec<u32>,
    /// Nearby rows of other nodes, as (margin, row). The margin sums, over the splits above this
    /// node, the row's distance from this branch's centre minus its distance from the
    /// nearest centre.
    pub halo: Vec<(f32, u32)>,
}

/// A tree, with its nodes numbered level by level from the root.
pub struct Partition {
    pub centers: Vec<f32>,
    /// The children of node i are `children[i]..children[i + 1]`.
    pub children: Vec<u32>,
    /// The rows of each node. Only leaves have any.
    pub regions: Vec<Region>,
}

/// The position of the nearest of `centers`, the first if several tie.
pub fn nearest<'a>(centers: impl Iterator<Item = &'a [f32]>, point: &[f32]) -> usize {
    let distances = centers.map(|center| squared_distance(center, point));
    let best = distances.enumerate().min_by(|a, b| a.1.total_cmp(&b.1));
    best.map_or(0, |(position, _)| position)
}

impl Partition {
    /// Builds a tree in which no leaf has more than `cell_size` rows, its halo included.
    pub fn new(runtime: &Runtime, points: Rows, cell_size: usize, seed: u64) -> Result<Self> {
        let mut tree = Self {
            centers: vec![0.0; points.width],
            children: vec![1],
            regions: Vec::new(),
        };
        let mut level = vec![Region {
            own: (0..points.count() as u32).collect(),
            halo: Vec::new(),
        }];
        let cost = points.count() * points.width * BRANCHING;
        while !level.is_empty() {
            let nodes = level.into_iter().zip(tree.regions.len() as u64..);
            let divide = |runtime: &Runtime, (region, node): (Region, u64)| {
                if points.count() <= cell_size || region.fits(cell_size) {
                    return Ok((region, Vec::new()));
                }
                let mut random = Random::new(seed, node);
                let children = region.split(runtime, points, cell_size, &mut random)?;
                Ok((Region::default(), children))
            };
            // Split the root on the calling thread, so that the split itself can use all the
            // threads. Lower levels run their nodes in parallel instead.
            let outcomes = if tree.regions.is_empty() {
                nodes.map(|node| divide(runtime, node)).collect()
            } else {
                runtime.map(nodes, cost, divide)
            }?;
            level = Vec::new();
            for (region, children) in outcomes {
                tree.regions.push(region);
                for (center, child) in children {
                    tree.centers.extend(center);
                    level.push(child);
                }
                tree.children
                    .push((tree.centers.len() / points.width) as u32);
            }
        }
        Ok(tree)
    }
}

impl Region {
    /// Whether this node is small enough to be a leaf, with room left for a halo.
    fn fits(&self, cell_size: usize) -> bool {
        self.own.len() as f64 <= MAX_SHARE * cell_size as f64
    }

    /// The children's centres and regions. Each has fewer own rows than this one.
    fn split(
        &self,
        runtime: &Runtime,
        points: Rows,
        cell_size: usize,
        random: &mut Random,
    ) -> Result<Vec<(Vec<f32>, Region)>> {
        let n_cells = (self.own.len() as f64 / (USUAL_SHARE * cell_size as f64)).ceil();
        let depth = (n_cells.ln() / (BRANCHING as f64).ln()).ceil();
        let count = (n_cells.powf(depth.recip()).round() as usize).clamp(2, BRANCHING);
        let (centers, labels) = cluster(runtime, points, &self.own, count, random)?;

        let distance =
            |center: &[f32], row| squared_distance(center, points.row(row as usize)).sqrt();
        let own = self
            .own
            .iter()
            .zip(&labels)
            .map(|(&row, &label)| (0.0, row, Some(label)));
        // For each row: its margin, its child if it is an own row, and its distance from the
        // nearest child.
        let candidates: Vec<_> = own
            .chain(self.halo.iter().map(|&(margin, row)| (margin, row, None)))
            .map(|(margin, row, label)| {
                let distances = centers.iter().map(|center| distance(center, row));
                (margin, row, label, distances.fold(f32::INFINITY, f32::min))
            })
            .collect();

        let cost = candidates.len() * points.width * count;
        let mut children =
            runtime.map(centers.iter().enumerate(), cost, |_, (child, center)| {
                let mut region = Region::default();
                for &(margin, row, label, least) in &candidates {
                    if label == Some(child) {
                        region.own.push(row);
                    } else {
                        region
                            .halo
                            .push((margin + (distance(center, row) - least), row));
                    }
                }
                region.trim_halo(cell_size);
                Ok((center.clone(), region))
            })?;
        children.retain(|(_, region)| !region.own.is_empty());
        Ok(children)
    }

    /// Keeps the halo rows of least margin: enough to fill a leaf or, for a node that will be
    /// split, enough to supply its leaves.
    fn trim_halo(&mut self, cell_size: usize) {
        let room = match self.fits(cell_size) {
            true => cell_size - self.own.len(),
            false => self.own.len().max(cell_size),
        };
        keep_nearest(&mut self.halo, room);
        self.halo.shrink_to_fit();
    }
}

/// Centres, and a label for each of `rows`. At least two labels are in use.
fn cluster(
    runtime: &Runtime,
    points: Rows,
    rows: &[u32],
    count: usize,
    random: &mut Random,
) -> Result<(Vec<Vec<f32>>, Vec<usize>)> {
    let point = |row: &u32| points.row(*row as usize);
    let divide = |centers: Vec<Vec<f32>>| {
        let label = |row| nearest(centers.iter().map(Vec::as_slice), point(row));
        let labels: Vec<_> = rows.iter().map(label).collect();
        labels
            .iter()
            .any(|&label| label != labels[0])
            .then_some((centers, labels))
    };
    if let Some(division) = divide(k_means(runtime, points, rows, count, random)?) {
        return Ok(division);
    }
    // k-means found one cluster, because nearly all rows are identical and its subsample missed the
    // rest. Use the common row and some of the other rows as centres instead.
    let common = point(&rows[random.below(rows.len())]);
    let others: Vec<_> = rows
        .iter()
        .map(point)
        .filter(|&other| other != common)
        .collect();
    let drawn = (1..count).filter_map(|_| others.get(random.below(others.len())).copied());
    let centers = std::iter::once(common).chain(drawn).map(<[f32]>::to_vec);
    // If all rows are identical, deal them to the children in turn. A query goes to the first.
    let dealt = || (0..rows.len()).map(|index| index % count).collect();
    Ok(divide(centers.collect()).unwrap_or_else(|| (vec![common.to_vec(); count], dealt())))
}

/// k-means on a subsample. It starts from random rows, not k-means++, to get clusters of even size.
fn k_means(
    runtime: &Runtime,
    points: Rows,
    rows: &[u32],
    count: usize,
    random: &mut Random,
) -> Result<Vec<Vec<f32>>> {
    let drawn: Vec<f32> = (0..count * ROWS_PER_CENTER)
        .flat_map(|_| points.row(rows[random.below(rows.len())] as usize))
        .copied()
        .collect();
    let (width, euclidean) = (points.width, Divergence::Named(Named::Euclidean));
    let start = Array2::from_shape_fn((count, width), |(i, j)| f64::from(drawn[i * width + j]));
    let (origin, drawn) = (start.row(0).to_vec(), Dense::new(&drawn, width)?);
    let mut assignment =
        Assignment::new(&drawn, None, euclidean, &origin, count, Algorithm::Lloyd)?;
    let stop = Stop {
        max_iter: 10,
        shift: 0.0,
    };
    let centers = lloyd(runtime, &mut assignment, euclidean, &origin, start, stop)?.centers;
    let rounded = centers.mapv(|value| value as f32);
    Ok(rounded.rows().into_iter().map(|row| row.to_vec()).collect())
}
