//! One core's peak arithmetic rate and memory bandwidth. `benches/speed` reports each routine's
//! throughput as a share of them.
//!
//! It prints float64 multiply-adds a second, then bytes read from memory a second.

use std::hint::black_box;
use std::time::Instant;

use consensio::numeric::simd::best_level;
use fearless_simd::dispatch;
use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

/// Enough independent sums to hide the latency of each.
const CHAINS: usize = 12;

/// Runs independent chains of multiply-adds, and returns the number of operations.
#[simd]
fn multiply_adds<S: Simd>(simd: S, steps: usize) -> usize {
    let factor = S::f64s::splat(simd, black_box(0.5));
    let mut sums: [_; CHAINS] = std::array::from_fn(|chain| factor * chain as f64);
    for _ in 0..steps {
        for sum in &mut sums {
            *sum = sum.mul_add(factor, factor);
        }
    }
    black_box(sums.into_iter().reduce(|total, sum| total + sum));
    steps * CHAINS * S::f64s::LEN
}

/// Returns how many bytes it read.
#[simd]
fn read<S: Simd>(simd: S, values: &[f64]) -> usize {
    let mut sums = [S::f64s::splat(simd, 0.0); 4];
    for stretch in values.chunks_exact(sums.len() * S::f64s::LEN) {
        for (sum, part) in sums.iter_mut().zip(stretch.chunks_exact(S::f64s::LEN)) {
            *sum += S::f64s::from_slice(simd, part);
        }
    }
    black_box(sums);
    size_of_val(values)
}

fn best_rate(work: impl Fn() -> usize) -> f64 {
    let rate = |_| {
        let start = Instant::now();
        work() as f64 / start.elapsed().as_secs_f64()
    };
    (0..20).map(rate).fold(0.0, f64::max)
}

fn main() {
    let (level, values) = (best_level(), vec![1.0; 1 << 26]);
    let arithmetic = best_rate(|| dispatch!(level, simd => multiply_adds(simd, 1 << 21)));
    let memory = best_rate(|| dispatch!(level, simd => read(simd, &values)));
    println!("{arithmetic:e} {memory:e}");
}
