//! Greedy k-means++ (Arthur and Vassilvitskii, 2007) under a divergence.
//!
//! A late centre barely changes the sampling distribution, so the candidates of several steps are
//! drawn at once, as a *pool*. One pass over quantized rows then finds the few rows to which each
//! candidate could be nearest, and only those are scored exactly. A candidate is accepted with
//! probability (its divergence now) / (its divergence when drawn), and that rejection sampling
//! preserves the distribution of plain k-means++.

use std::ops::Range;

use fearless_simd::Level;
use ndarray::{Array1, Array2, Axis, Zip, aview1};

use super::distances::Ruler;
use super::divergence::Divergence;
use super::points::{Points, Scorer};
use super::potential::{BLOCK, Block, POOL, Trials};
use super::quantized::{Panel, QuantizedRows};
use super::scores::{Scores, anchor, overflow};
use crate::error::{Result, require};
use crate::runtime::{Random, Runtime, blocks};

const BLOCKS_PER_TASK: usize = 8;
/// Candidates are drawn in pools once this many centres have been chosen.
const POOL_FROM: usize = 16;

/// The settings of k-means++ initialisation.
#[derive(Clone, Copy)]
pub struct Seeding<'a> {
    pub origin: &'a [f64],
    /// A central point of the data, such as its mean.
    pub middle: &'a [f64],
    /// The bounds to which each coordinate of a centre is clamped. A centre on the domain's
    /// boundary would be infinitely far from most rows.
    pub low: &'a [f64],
    pub high: &'a [f64],
    /// The number of candidates tried for each centre.
    pub n_trials: usize,
}

/// Chooses `n_clusters` centres. Each is the best of `n_trials` rows, drawn in proportion to weight
/// times divergence from the nearest earlier centre.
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
    // Quantizing the rows pays only if several steps use them.
    let quantized = if n_clusters >= POOL_FROM + 8 {
        QuantizedRows::new(runtime, points, seeding.origin)?
    } else {
        None
    };
    let first = Candidate {
        row: seeder.draw_by_weight(random),
        ..Default::default()
    };
    seeder.choose(runtime, &[first])?;
    while seeder.chosen.len() < n_clusters {
        let size = match seeder.chosen.len() {
            ..POOL_FROM => seeding.n_trials,
            count => (count / 8 * seeding.n_trials)
                .next_multiple_of(16)
                .min(POOL),
        };
        let pool = seeder.draw(runtime, size, random)?;
        if let Some(rows) = quantized
            .as_ref()
            .filter(|_| seeder.chosen.len() >= POOL_FROM)
        {
            seeder.mark_winnable(runtime, rows, &pool)?;
        }
        let mut pool = pool.into_iter();
        while seeder.chosen.len() < n_clusters && pool.len() >= seeding.n_trials {
            let accepted = pool
                .by_ref()
                .filter(|one| seeder.accepts(runtime.level, one, random));
            let trials: Vec<_> = accepted.take(seeding.n_trials).collect();
            if trials.len() == seeding.n_trials {
                seeder.choose(runtime, &trials)?;
            }
        }
    }
    seeder.centers(&seeder.chosen)
}

#[derive(Default)]
struct Candidate {
    row: usize,
    /// The candidate's position in its pool.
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
    /// The rows that are centres.
    chosen: Vec<usize>,
    /// Scores the most recently chosen centre.
    newest: Box<dyn Scorer + 'a>,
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
        let at_anchor = Scores::anchored(runtime.level, divergence, center, origin, &anchor)?;
        let anchor_offset = at_anchor.offsets[0];
        let ruler = Ruler::new(runtime, points, divergence, center)?;
        let new_block = |runtime: &Runtime, rows: Range<usize>| {
            let mut base = ruler.assigned(runtime, rows.clone(), &[0; BLOCK][..rows.len()])?;
            base.iter_mut().for_each(|value| *value += anchor_offset);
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
            chosen: Vec::new(),
            newest: points.scorer(&at_anchor)?,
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

    fn scores(&self, level: Level, rows: &[usize]) -> Result<Scores> {
        let (centers, origin) = (self.centers(rows)?, self.seeding.origin);
        Scores::anchored(level, self.divergence, centers.view(), origin, &self.anchor)
    }

    fn settled(&mut self, level: Level, block: usize) -> &Block {
        self.blocks[block].settle(level, &*self.newest);
        &self.blocks[block]
    }

    fn nearest(&mut self, level: Level, row: usize) -> f64 {
        self.settled(level, row / BLOCK).nearest[row % BLOCK]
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
        let potential = |block: &mut Block| block.start_pool(runtime.level, weights);
        let potentials: Vec<_> = self.blocks.iter_mut().map(potential).collect();
        let total: f64 = potentials.iter().sum();
        let draw_one = |slot| {
            let row = if total > 0.0 {
                let block =
                    self.settled(runtime.level, random.weighted(potentials.iter().copied()));
                let terms = block.nearest.iter().zip(block.weights(weights));
                block.rows.start + random.weighted(terms.map(|(nearest, weight)| nearest * weight))
            } else {
                self.draw_by_weight(random)
            };
            Candidate {
                row,
                slot,
                divergence: self.nearest(runtime.level, row),
            }
        };
        let candidates = total
            .is_finite()
            .then(|| (0..count).map(draw_one).collect());
        candidates.ok_or_else(overflow)
    }

    fn accepts(&mut self, level: Level, candidate: &Candidate, random: &mut Random) -> bool {
        let now = self.nearest(level, candidate.row);
        now == candidate.divergence || random.uniform() * candidate.divergence < now
    }

    /// For each candidate of the pool, marks the rows to which it could be the nearest centre.
    fn mark_winnable(
        &mut self,
        runtime: &Runtime,
        rows: &QuantizedRows,
        pool: &[Candidate],
    ) -> Result<()> {
        let drawn: Vec<_> = pool.iter().map(|one| one.row).collect();
        let Some(panels) = Panel::all(runtime, &self.scores(runtime.level, &drawn)?)? else {
            return Ok(());
        };
        let cost = self.points.n_rows() * (self.points.width() + 4) * pool.len();
        runtime.for_each(self.blocks.chunks_mut(2), cost, |runtime, blocks| {
            for block in blocks {
                block.settle(runtime.level, &*self.newest);
                block.mark(runtime.level, rows, &panels);
            }
            Ok(())
        })
    }

    /// Adds as a centre the candidate that minimises the potential, the weighted sum of the rows'
    /// divergences from their nearest centres.
    fn choose(&mut self, runtime: &Runtime, candidates: &[Candidate]) -> Result<()> {
        let (points, count) = (self.points, candidates.len());
        let rows: Vec<_> = candidates
            .iter()
            .map(|one| one.row)
            .chain(self.chosen.last().copied())
            .collect();
        let scores = self.scores(runtime.level, &rows)?;
        let scorer = points.scorer(&scores)?;
        let trials = Trials {
            points,
            weights: self.weights,
            slots: candidates.iter().map(|one| one.slot).collect(),
            scores: &scores,
            scorer: &*scorer,
            newest: &*self.newest,
        };
        let mut costs = Array1::<f64>::zeros(count);
        runtime.reduce(
            self.blocks.chunks_mut(BLOCKS_PER_TASK),
            points.n_rows() * (points.width() + 4) * (count + 8),
            |runtime, blocks| {
                let (mut scratch, mut costs) = (Vec::new(), vec![0.0; count]);
                for block in blocks {
                    block.try_out(runtime.level, &trials, &mut scratch, &mut costs);
                }
                Ok(costs)
            },
            |part| costs += &aview1(&part),
        )?;
        let winner = (0..count)
            .min_by(|&a, &b| costs[a].total_cmp(&costs[b]))
            .unwrap_or(0);
        self.blocks
            .iter_mut()
            .for_each(|block| block.record(winner));
        self.newest = points.scorer(&self.scores(runtime.level, &rows[winner..=winner])?)?;
        self.chosen.push(rows[winner]);
        Ok(())
    }
}
