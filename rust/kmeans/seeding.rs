//! Greedy k-means++ (Arthur and Vassilvitskii, 2007) under a divergence.
//!
//! Later centres change little, so the candidates of several steps are drawn at once. One pass over
//! quantized rows then finds the few rows that each could win, and only those are scored exactly.
//! A candidate is accepted with probability (its divergence now) / (its divergence when drawn), and
//! that rejection sampling leaves the distribution of plain k-means++.

use std::ops::Range;

use fearless_simd::Level;
use ndarray::{Array1, Array2, Axis, Zip, aview1};

use super::distances::Ruler;
use super::divergence::Divergence;
use super::nearest::{BLOCK, Block, POOL};
use super::points::Points;
use super::quantized::{Panel, QuantizedRows};
use super::scores::{Scores, anchor, overflow};
use crate::error::{Result, require};
use crate::runtime::{Random, Runtime, blocks};

const BLOCKS_PER_TASK: usize = 8;
/// The number of centres from which candidates are drawn ahead.
const POOL_FROM: usize = 16;

/// How to seed.
#[derive(Clone, Copy)]
pub struct Seeding<'a> {
    pub origin: &'a [f64],
    /// A point amid the data, such as its mean.
    pub middle: &'a [f64],
    /// Each column's least and greatest value for a centre. One on the domain's boundary would be
    /// infinitely far from most rows.
    pub low: &'a [f64],
    pub high: &'a [f64],
    /// Candidates for each centre.
    pub n_trials: usize,
}

/// `n_clusters` centres. Each is the best of some rows drawn in proportion to weight times
/// divergence from the centres before it.
pub fn plus_plus(
    runtime: &Runtime,
    points: &dyn Points,
    weights: Option<&[f64]>,
    divergence: Divergence,
    seeding: Seeding,
    n_clusters: usize,
    random: &mut Random,
) -> Result<Array2<f64>> {
    require(
        (1..=points.n_rows()).contains(&n_clusters),
        "seeding needs a row for each centre",
    )?;
    let mut seeder = Seeder::new(runtime, points, weights, divergence, seeding)?;
    let quantized = if n_clusters >= POOL_FROM + 8 {
        QuantizedRows::new(runtime, points, seeding.origin)?
    } else {
        None
    };
    let first = Candidate {
        row: seeder.draw_by_weight(random),
        ..Default::default()
    };
    let mut chosen = vec![seeder.choose(runtime, &[first])?];
    while chosen.len() < n_clusters {
        let size = match chosen.len() {
            ..POOL_FROM => seeding.n_trials,
            count => (count / 8 * seeding.n_trials)
                .next_multiple_of(16)
                .min(POOL),
        };
        let pool = seeder.draw(runtime, size, random)?;
        if let Some(rows) = quantized.as_ref().filter(|_| chosen.len() >= POOL_FROM) {
            seeder.screen(runtime, rows, &pool)?;
        }
        let mut pool = pool.into_iter();
        while chosen.len() < n_clusters && pool.len() >= seeding.n_trials {
            let accepted = pool.by_ref().filter(|one| seeder.accepts(one, random));
            let trials: Vec<_> = accepted.take(seeding.n_trials).collect();
            if trials.len() == seeding.n_trials {
                chosen.push(seeder.choose(runtime, &trials)?);
            }
        }
    }
    seeder.centers(&chosen)
}

#[derive(Default)]
struct Candidate {
    row: usize,
    /// Its position among those drawn with it.
    slot: usize,
    /// Its divergence from the nearest centre when it was drawn.
    divergence: f64,
}

struct Seeder<'a> {
    points: &'a dyn Points,
    weights: Option<&'a [f64]>,
    divergence: Divergence<'a>,
    seeding: Seeding<'a>,
    anchor: Array1<f64>,
    blocks: Vec<Block>,
}

impl<'a> Seeder<'a> {
    fn new(
        runtime: &Runtime,
        points: &'a dyn Points,
        weights: Option<&'a [f64]>,
        divergence: Divergence<'a>,
        seeding: Seeding<'a>,
    ) -> Result<Self> {
        let Seeding {
            origin,
            middle,
            low,
            high,
            ..
        } = seeding;
        require(
            [origin, middle, low, high].map(<[f64]>::len) == [points.n_columns(); 4],
            "the origin or the bounds differ in width",
        )?;
        require(
            (1..=POOL).contains(&seeding.n_trials),
            "seeding takes from 1 to 64 trials",
        )?;
        let anchor = anchor(divergence, aview1(middle).to_owned(), origin)?;
        let center = anchor.view().insert_axis(Axis(0));
        points.check_fits(center, weights)?;
        let lift = Scores::anchored(runtime.level, divergence, center, origin, &anchor)?.offsets[0];
        let ruler = Ruler::new(runtime, points, divergence, center)?;
        let new_block = |runtime: &Runtime, rows: Range<usize>| {
            let mut base = ruler.own(runtime, rows.clone(), &[0; BLOCK][..rows.len()])?;
            base.iter_mut().for_each(|value| *value += lift);
            Ok(Block::new(rows, base))
        };
        let blocks = runtime.map(blocks(points.n_rows(), BLOCK), ruler.plan(1).1, new_block)?;
        Ok(Self {
            points,
            weights,
            divergence,
            seeding,
            anchor,
            blocks,
        })
    }

    fn centers(&self, rows: &[usize]) -> Result<Array2<f64>> {
        let mut centers = self.points.take(rows)?;
        Zip::from(&mut centers)
            .and_broadcast(self.seeding.low)
            .and_broadcast(self.seeding.high)
            .for_each(|value, &low, &high| *value = value.max(low).min(high));
        Ok(centers)
    }

    fn scores(&self, level: Level, candidates: &[Candidate]) -> Result<Scores> {
        let rows: Vec<_> = candidates.iter().map(|one| one.row).collect();
        let (centers, origin) = (self.centers(&rows)?, self.seeding.origin);
        Scores::anchored(level, self.divergence, centers.view(), origin, &self.anchor)
    }

    fn nearest(&self, row: usize) -> f64 {
        self.blocks[row / BLOCK].nearest[row % BLOCK]
    }

    fn draw_by_weight(&self, random: &mut Random) -> usize {
        match self.weights {
            Some(weights) => random.weighted(weights.iter().copied()),
            None => random.below(self.points.n_rows()),
        }
    }

    /// Rows drawn in proportion to weight times divergence from the nearest centre.
    fn draw(
        &mut self,
        runtime: &Runtime,
        count: usize,
        random: &mut Random,
    ) -> Result<Vec<Candidate>> {
        let weights = self.weights;
        let mut potentials = Vec::new();
        runtime.reduce(
            self.blocks.chunks_mut(8 * BLOCKS_PER_TASK),
            8 * self.points.n_rows(),
            |runtime, blocks| {
                let potential = |block: &mut Block| block.start_pool(runtime.level, weights);
                Ok(blocks.iter_mut().map(potential).collect::<Vec<_>>())
            },
            |part| potentials.extend(part),
        )?;
        let total: f64 = potentials.iter().sum();
        let draw_one = |slot| {
            let row = if total > 0.0 {
                let block = &self.blocks[random.weighted(potentials.iter().copied())];
                let terms = block.nearest.iter().zip(block.weights(weights));
                block.rows.start + random.weighted(terms.map(|(nearest, weight)| nearest * weight))
            } else {
                self.draw_by_weight(random)
            };
            Candidate {
                row,
                slot,
                divergence: self.nearest(row),
            }
        };
        let candidates = total
            .is_finite()
            .then(|| (0..count).map(draw_one).collect());
        candidates.ok_or_else(overflow)
    }

    fn accepts(&self, candidate: &Candidate, random: &mut Random) -> bool {
        let now = self.nearest(candidate.row);
        now == candidate.divergence || random.uniform() * candidate.divergence < now
    }

    /// Marks the rows that each of the pool may win.
    fn screen(
        &mut self,
        runtime: &Runtime,
        rows: &QuantizedRows,
        pool: &[Candidate],
    ) -> Result<()> {
        let Some(panels) = Panel::all(runtime, &self.scores(runtime.level, pool)?)? else {
            return Ok(());
        };
        let cost = self.points.n_rows() * (self.points.width() + 4) * pool.len();
        runtime.for_each(self.blocks.chunks_mut(2), cost, |runtime, blocks| {
            for block in blocks {
                block.mark(runtime.level, rows, &panels);
            }
            Ok(())
        })
    }

    /// Makes a centre of the trial that lowers the weighted divergence most, and returns its row.
    fn choose(&mut self, runtime: &Runtime, trials: &[Candidate]) -> Result<usize> {
        let (points, weights) = (self.points, self.weights);
        let scores = self.scores(runtime.level, trials)?;
        let scorer = points.scorer(&scores)?;
        let slots: Vec<_> = trials.iter().map(|one| one.slot).collect();
        let mut gains = vec![0.0; trials.len()];
        runtime.reduce(
            self.blocks.chunks_mut(BLOCKS_PER_TASK),
            points.n_rows() * (points.width() + 4) * (trials.len() + 8),
            |runtime, blocks| {
                let mut gains = vec![0.0; trials.len()];
                for block in blocks {
                    block.score(runtime.level, points, (&scores, &*scorer), &slots);
                    block.add_gains(runtime.level, weights, &mut gains);
                }
                Ok(gains)
            },
            |part| {
                gains
                    .iter_mut()
                    .zip(part)
                    .for_each(|(sum, gain)| *sum += gain)
            },
        )?;
        let first_best = |best: usize, trial| {
            if gains[trial] > gains[best] {
                trial
            } else {
                best
            }
        };
        let winner = (0..trials.len()).fold(0, first_best);
        let tasks = self.blocks.chunks_mut(4 * BLOCKS_PER_TASK);
        runtime.for_each(tasks, 16 * points.n_rows(), |runtime, blocks| {
            for block in blocks {
                block.record(runtime.level, winner);
            }
            Ok(())
        })?;
        Ok(trials[winner].row)
    }
}
