//! Exact interventional Shapley values of a sum of trees.
//!
//! A player is a set of features. A coalition's worth is the mean prediction when its players take
//! their values from the explained row and the others from a background row. For one background
//! row, a leaf is reached when some `a` players follow the explained row and some `b` others follow
//! the background row. Each of the first gains `value (a − 1)! b! / (a + b)!`, and each of the
//! second loses `value a! (b − 1)! / (a + b)!`. Background rows go down a tree together, as a bit
//! set, for as long as they agree.

use ndarray::{Array2, ArrayView2};

use super::ensemble::{CORRUPT, Ensemble, Tree, WALK_COST};
use crate::error::{Result, require};
use crate::runtime::{Runtime, memory};

/// A set of background rows, as a bit mask.
type RowSet = u64;
/// Explained rows in one task.
const BLOCK: usize = 16;

/// Returns the Shapley values. Each row of `x` gets a flattened (players, outputs) array.
///
/// `players` holds each feature's player. A row's values add up to its prediction less the mean
/// prediction of the background.
pub fn shapley_values(
    runtime: &Runtime,
    ensemble: &Ensemble,
    x: ArrayView2<f32>,
    background: ArrayView2<f32>,
    players: &[u32],
    n_players: usize,
) -> Result<Array2<f64>> {
    let (rows, n_features) = (ensemble.rows(x)?, x.ncols());
    let background: Vec<_> = ensemble.rows(background)?.chunks(n_features).collect();
    require(!background.is_empty(), "the background has no rows")?;
    require(
        players.len() == n_features && players.iter().all(|&p| (p as usize) < n_players),
        "each feature needs a player below the number of players",
    )?;
    require(ensemble.trees.iter().all(splits_have_one_parent), CORRUPT)?;
    let width = n_players.saturating_mul(ensemble.n_outputs);
    let mut values = memory::zeros(x.nrows(), width)?;
    let Some(flat) = values.as_slice_mut().filter(|flat| !flat.is_empty()) else {
        return Ok(values);
    };
    for group in background.chunks(RowSet::BITS as usize) {
        let going_left = runtime.map(ensemble.trees.iter(), 0, |_, tree| {
            Ok(rows_going_left(tree, group))
        })?;
        let tasks = (rows.chunks(BLOCK * n_features)).zip(flat.chunks_mut(BLOCK * width));
        let cost = x
            .nrows()
            .saturating_mul(going_left.len() * group.len() * WALK_COST);
        runtime.for_each(tasks, cost, |runtime, (rows, values)| {
            let mut search = Search {
                players,
                n_outputs: ensemble.n_outputs,
                all_rows: RowSet::MAX >> (RowSet::BITS as usize - group.len()),
                row_share: 1.0 / background.len() as f64,
                sides: memory::filled(&[n_players], None)?,
                path: Vec::new(),
                pending: Vec::new(),
            };
            for (tree, going_left) in ensemble.trees.iter().zip(&going_left) {
                for (row, values) in rows.chunks(n_features).zip(values.chunks_mut(width)) {
                    search.add_tree(tree, going_left, row, values);
                }
                runtime.check_interrupt()?;
            }
            Ok(())
        })?;
    }
    Ok(values)
}

/// Whether no split has two parents. Shared splits would let the number of paths grow
/// exponentially.
fn splits_have_one_parent(tree: &Tree) -> bool {
    let mut has_parent = vec![false; tree.n_splits()];
    tree.children.as_flattened().iter().all(|&child| {
        let split = has_parent.get_mut(usize::from(child));
        split.is_none_or(|has_parent| !std::mem::replace(has_parent, true))
    })
}

/// For each split, the background rows that go left.
fn rows_going_left(tree: &Tree, background: &[&[f32]]) -> Vec<RowSet> {
    let at_split = |split| {
        let goes_left = |row| RowSet::from(tree.branch(split, row) == 0);
        (background.iter().rev()).fold(0, |set, row| set << 1 | goes_left(row))
    };
    (0..tree.n_splits()).map(at_split).collect()
}

/// The row from which a player takes its values.
#[derive(Clone, Copy, PartialEq)]
enum Side {
    Explained,
    Background,
}

/// A node, with the background rows that reach it under the same assignment of players to
/// a [`Side`].
#[derive(Clone, Copy)]
struct Visit {
    node: usize,
    rows: RowSet,
    /// `a` and `b`: how many players are on each side, by [`Side`].
    counts: [u32; 2],
    /// `a! b! / (a + b)!`
    weight: f64,
}

/// A depth-first search, with its own stack because a tree may be very deep.
struct Search<'a> {
    players: &'a [u32],
    n_outputs: usize,
    all_rows: RowSet,
    /// One background row's share of the mean.
    row_share: f64,
    /// The side of each player that is on the path.
    sides: Vec<Option<Side>>,
    /// The players that have taken a side, from the root down.
    path: Vec<usize>,
    /// The branches still to visit. Each has the player that is assigned a [`Side`] on entry,
    /// if any.
    pending: Vec<(Visit, Option<(usize, Side)>)>,
}

impl Search<'_> {
    fn add_tree(&mut self, tree: &Tree, going_left: &[RowSet], row: &[f32], values: &mut [f64]) {
        let root = Visit {
            node: 0,
            rows: self.all_rows,
            counts: [0, 0],
            weight: 1.0,
        };
        self.pending.push((root, None));
        while let Some((mut visit, joining)) = self.pending.pop() {
            let depth = visit.counts[0] + visit.counts[1];
            self.back_up_to(depth as usize);
            if let Some((player, side)) = joining {
                self.path.push(player);
                self.sides[player] = Some(side);
                visit.counts[side as usize] += 1;
                visit.weight *= f64::from(visit.counts[side as usize]) / f64::from(depth + 1);
            }
            while visit.rows != 0 && visit.node < tree.n_splits() {
                visit = self.step(visit, tree, going_left[visit.node], row);
            }
            if visit.rows != 0 {
                self.share_leaf(visit, tree, values);
            }
        }
        self.back_up_to(0);
    }

    /// Follows the explained row's branch, and queues the background rows that take the other one.
    fn step(&mut self, visit: Visit, tree: &Tree, going_left: RowSet, row: &[f32]) -> Visit {
        let branch = tree.branch(visit.node, row);
        let player = self.players[tree.feature(visit.node)] as usize;
        let child = |branch: usize, rows| Visit {
            node: usize::from(tree.children[visit.node][branch]),
            rows,
            ..visit
        };
        // The background rows that take the other branch.
        let parting = visit.rows & if branch == 0 { !going_left } else { going_left };
        let side = self.sides[player];
        if parting == 0 || side == Some(Side::Explained) {
            return child(branch, visit.rows);
        }
        let (along, away) = (child(branch, parting), child(1 - branch, parting));
        if side.is_some() {
            self.pending.push((away, None));
        } else {
            self.pending.push((along, Some((player, Side::Explained))));
            self.pending.push((away, Some((player, Side::Background))));
        }
        child(branch, visit.rows & !parting)
    }

    fn share_leaf(&self, visit: Visit, tree: &Tree, values: &mut [f64]) {
        let weight = visit.weight * self.row_share * f64::from(visit.rows.count_ones());
        let [gain, loss] = visit.counts.map(|count| weight / f64::from(count));
        for &player in &self.path {
            let explained = self.sides[player] == Some(Side::Explained);
            let outputs = &mut values[player * self.n_outputs..];
            tree.add_leaf(visit.node, if explained { gain } else { -loss }, outputs);
        }
    }

    fn back_up_to(&mut self, depth: usize) {
        for player in self.path.drain(depth..) {
            self.sides[player] = None;
        }
    }
}
