//! The sum of the leaves that each row reaches.

use ndarray::{Array2, ArrayView2};

use super::ensemble::{Ensemble, Tree, WALK_COST};
use crate::error::Result;
use crate::runtime::{Runtime, memory};

/// The number of rows that descend a tree together. They reuse the tree while it is in the cache,
/// and are few enough to stay there themselves.
const BLOCK: usize = 256;

/// The predictions, as (rows, outputs). The trees are always summed in the same order, so a row's
/// result does not depend on the other rows.
pub fn predict(runtime: &Runtime, ensemble: &Ensemble, x: ArrayView2<f32>) -> Result<Array2<f64>> {
    let (rows, n_features, n_outputs) = (ensemble.rows(x)?, x.ncols(), ensemble.n_outputs);
    let mut sums = memory::zeros(x.nrows(), n_outputs)?;
    let Some(flat) = sums.as_slice_mut().filter(|flat| !flat.is_empty()) else {
        return Ok(sums);
    };
    let tasks = (rows.chunks(BLOCK * n_features)).zip(flat.chunks_mut(BLOCK * n_outputs));
    let cost = x.nrows().saturating_mul(ensemble.trees.len() * WALK_COST);
    runtime.for_each(tasks, cost, |_, (rows, sums)| {
        let rows: Vec<_> = rows.chunks_exact(n_features).collect();
        let mut walk = Walk::new();
        for tree in &ensemble.trees {
            walk.descend(tree, &rows);
            for (sums, &leaf) in sums.chunks_exact_mut(n_outputs).zip(&walk.nodes) {
                tree.add_leaf(usize::from(leaf), 1.0, sums);
            }
        }
        Ok(())
    })?;
    Ok(sums)
}

/// A block of rows on their way down one tree.
struct Walk {
    /// Each row's current node.
    nodes: [u16; BLOCK],
    /// The rows that have not reached a leaf.
    active: [u8; BLOCK],
}

impl Walk {
    fn new() -> Self {
        Self {
            nodes: [0; BLOCK],
            active: [0; BLOCK],
        }
    }

    /// Moves all rows down one level at a time. These steps are independent and branchless, so the
    /// processor overlaps them. A row-by-row walk would suffer branch mispredictions at the splits.
    fn descend(&mut self, tree: &Tree, rows: &[&[f32]]) {
        self.nodes[..rows.len()].fill(0);
        for (slot, row) in self.active[..rows.len()].iter_mut().zip(0..=u8::MAX) {
            *slot = row;
        }
        let mut n_active = if tree.n_splits() > 0 { rows.len() } else { 0 };
        while n_active > 0 {
            let mut n_kept = 0;
            for slot in 0..n_active {
                // `% BLOCK` never changes an index, but lets the compiler drop the bounds checks.
                let row = self.active[slot % BLOCK];
                let node = &mut self.nodes[usize::from(row)];
                let split = usize::from(*node);
                *node = tree.children[split][tree.branch(split, rows[usize::from(row)])];
                self.active[n_kept % BLOCK] = row;
                n_kept += usize::from(usize::from(*node) < tree.n_splits());
            }
            n_active = n_kept;
        }
    }
}
