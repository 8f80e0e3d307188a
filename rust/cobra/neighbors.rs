//! Summaries of a query's individual weights: the largest, the sum of squares, and quantiles.
//!
//! A reference row may stand for several training rows, and its `mass` is their total weight. Its
//! *unit weight* is its kernel weight divided by the query's sum of kernel weight × `mass`. Unit
//! weights are averaged over the candidate bandwidths, weighted by `shares`. If every kernel weight
//! of a query is zero, all rows get the same unit weight.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use fearless_simd::dispatch;
use fearless_simd::prelude::*;
use fearless_simd_macros::simd;
use ndarray::Array2;

use super::Pairs;
use super::sums::{Payload, add_up};
use super::sweep::{CHUNK, Sweep};
use super::tile::{MAX_HEIGHT, VECTORS, get, height, splat};
use crate::error::{Result, require};
use crate::runtime::{Runtime, blocks, memory};

/// A callback that takes a query's position in its block, a chunk of reference rows,
/// and their unit weights.
type Visit<'a> = dyn FnMut(usize, Range<usize>, &[f64]) + 'a;

/// For each query, the `count` reference rows with the largest unit weight × `own`, largest first,
/// and those products. `own` is each row's own sample weight.
pub fn heaviest(
    runtime: &Runtime,
    pairs: &Pairs,
    shares: &[f64],
    mass: &[f64],
    own: &[f64],
    count: usize,
) -> Result<(Array2<i64>, Array2<f64>)> {
    require(own.len() == mass.len(), "every row needs its own weight")?;
    require(
        count <= mass.len(),
        "there are not that many reference rows",
    )?;
    let mut rows = memory::zeros(pairs.n_queries(), count)?;
    let mut weights = memory::zeros(pairs.n_queries(), count)?;
    // The heap compares bit patterns, since non-negative floats sort in the same order as their
    // bits. Ties go to the first row.
    let see = |heap: &mut BinaryHeap<(Reverse<u64>, usize)>, row: usize, weight: f64| {
        let entry = (Reverse((weight * own[row]).to_bits()), row);
        if heap.len() < count {
            heap.push(entry);
        } else if let Some(mut lightest) = heap.peek_mut().filter(|lightest| entry < **lightest) {
            *lightest = entry;
        }
    };
    summarize(runtime, pairs, shares, mass, see, |query, heap| {
        for (place, (Reverse(bits), row)) in heap.into_sorted_vec().into_iter().enumerate() {
            rows[[query, place]] = row as i64;
            weights[[query, place]] = f64::from_bits(bits);
        }
    })?;
    Ok((rows, weights))
}

/// For each query, the sum over the reference rows of (unit weight × `mass`)² / `sizes`. Its
/// reciprocal is the query's effective sample size. `sizes` holds the effective number of training
/// rows that each reference row stands for.
pub fn squared_weights(
    runtime: &Runtime,
    pairs: &Pairs,
    shares: &[f64],
    mass: &[f64],
    sizes: &[f64],
) -> Result<Vec<f64>> {
    require(sizes.len() == mass.len(), "every row needs its size")?;
    let mut totals = memory::filled(&[pairs.n_queries()], 0.0)?;
    let see = |total: &mut f64, row: usize, weight: f64| {
        *total += (weight * mass[row]).powi(2) / sizes[row];
    };
    summarize(runtime, pairs, shares, mass, see, |query, total| {
        totals[query] = total
    })?;
    Ok(totals)
}

/// For each query and each of the ascending `levels`, the first reference row at which the
/// cumulative sum of unit weight × `mass` reaches that level.
pub fn quantiles(
    runtime: &Runtime,
    pairs: &Pairs,
    shares: &[f64],
    mass: &[f64],
    levels: &[f64],
) -> Result<Array2<i64>> {
    /// Levels are multiplied by this, so that a cumulative weight that equals a level still reaches
    /// it after rounding.
    const SLACK: f64 = 1.0 - 1e-12;
    require(levels.is_sorted(), "levels must rise")?;
    let mut rows = memory::zeros(pairs.n_queries(), levels.len())?;
    let see = |(running, last, found): &mut (f64, usize, Vec<usize>), row: usize, weight: f64| {
        if weight > 0.0 {
            (*running, *last) = (*running + weight * mass[row], row);
            while found.len() < levels.len() && *running >= levels[found.len()] * SLACK {
                found.push(row);
            }
        }
    };
    summarize(
        runtime,
        pairs,
        shares,
        mass,
        see,
        |query, (_, last, found)| {
            for (place, row) in rows.row_mut(query).iter_mut().enumerate() {
                *row = *found.get(place).unwrap_or(&last) as i64;
            }
        },
    )?;
    Ok(rows)
}

/// Folds each query's unit weights into a summary with `see`, in the order of the reference rows,
/// and then gives the summary to `keep`.
fn summarize<T: Default + Send>(
    runtime: &Runtime,
    pairs: &Pairs,
    shares: &[f64],
    mass: &[f64],
    see: impl Fn(&mut T, usize, f64) + Sync,
    mut keep: impl FnMut(usize, T),
) -> Result<()> {
    require(
        shares.len() == pairs.n_candidates() && mass.len() == pairs.n_reference(),
        "every candidate needs a share and every reference row a mass",
    )?;
    let work = |runtime: &Runtime, rows: Range<usize>| {
        let mut summaries: Vec<T> = rows.clone().map(|_| T::default()).collect();
        let visit: &mut Visit = &mut |query, chunk, weights| {
            let summary = &mut summaries[query];
            for (row, &weight) in chunk.zip(weights) {
                see(summary, row, weight);
            }
        };
        let block = rows.clone();
        dispatch!(runtime.level, simd => scan(simd, runtime, pairs, shares, mass, block, visit))?;
        Ok(rows.zip(summaries))
    };
    let tasks = blocks(pairs.n_queries(), MAX_HEIGHT);
    runtime.reduce(tasks, pairs.schedule(32).1, work, |done| {
        done.for_each(|(query, summary)| keep(query, summary))
    })
}

/// Sweeps the reference rows twice: to find each query's shift and total weight, and then to give
/// the unit weights to `visit`.
#[simd]
fn scan<S: Simd>(
    simd: S,
    runtime: &Runtime,
    pairs: &Pairs,
    shares: &[f64],
    mass: &[f64],
    block: Range<usize>,
    visit: &mut Visit,
) -> Result<()> {
    let payload = Payload {
        values: mass,
        width: 1,
        n_layers: 1,
    };
    let (zero, all_mass) = (S::f64s::splat(simd, 0.0), mass.iter().sum::<f64>());
    let mut sweep = Sweep::new(simd, pairs)?;
    let mut factors = memory::filled(&[shares.len()], splat(simd, 0.0))?;
    for rows in blocks(block.len(), height::<S>()) {
        sweep.start(block.start + rows.start..block.start + rows.end);
        add_up(simd, runtime, &mut sweep, payload, &mut factors)?;
        let mut floor = splat(simd, 0.0);
        for (factor, &share) in factors.iter_mut().zip(shares) {
            for v in 0..VECTORS {
                let reached = factor[v].simd_gt(f64::MIN_POSITIVE);
                floor[v] = reached.select(floor[v], floor[v] + share / all_mass);
                factor[v] = reached.select(factor[v].recip() * share, zero);
            }
        }
        for chunk in blocks(mass.len(), CHUNK) {
            runtime.check_interrupt()?;
            let mut mixed = [floor; CHUNK];
            sweep.advance(chunk.clone());
            for (candidate, factor) in factors.iter().enumerate() {
                sweep.weigh(candidate);
                for (mixed, weights) in mixed.iter_mut().zip(sweep.weights()) {
                    for v in 0..VECTORS {
                        mixed[v] = weights[v].mul_add(factor[v], mixed[v]);
                    }
                }
            }
            for (lane, query) in rows.clone().enumerate() {
                let weights: [f64; CHUNK] = std::array::from_fn(|row| get::<S>(&mixed[row], lane));
                visit(query, chunk.clone(), &weights);
            }
        }
    }
    Ok(())
}
