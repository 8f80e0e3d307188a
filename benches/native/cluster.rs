//! Assignment on one thread. Throughput is in multiply-adds.

use consensio::cluster::{Dense, Divergence, Named, Scores, predict};
use consensio::numeric::simd::{Real, best_level};
use consensio::runtime::{Random, Runtime};
use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use ndarray::{Array2, s};

fn assignment<T: Real>(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group(format!("assign_{}", std::any::type_name::<T>()));
    let runtime = Runtime::new(best_level(), 1);
    for (n_rows, width, k) in [(200_000, 8, 8), (50_000, 21, 37), (20_000, 128, 256)] {
        let mut random = Random::new(0, 0);
        let rows = Array2::from_shape_simple_fn((n_rows, width), || random.uniform());
        let values: Vec<_> = rows.iter().map(|&value| T::round_from(value)).collect();
        let points = Dense::new(&values, width).unwrap();
        let (divergence, centers) = (Divergence::Named(Named::Euclidean), rows.slice(s![..k, ..]));
        let scores = Scores::new(runtime.level, divergence, centers, &vec![0.5; width]).unwrap();
        group.throughput(Throughput::Elements((n_rows * width * k) as u64));
        group.bench_function(format!("{n_rows}x{width}x{k}"), |bencher| {
            bencher.iter(|| predict(&runtime, &points, &scores).unwrap())
        });
    }
}

criterion_group!(benches, assignment<f64>, assignment<f32>);
criterion_main!(benches);
