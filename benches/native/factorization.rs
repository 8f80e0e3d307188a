//! One sweep over 20,000 rows, with a confidence weight for each entry and for each column.

use consensio::factorization::{Cells, Model};
use consensio::numeric::simd::best_level;
use consensio::runtime::{Random, Runtime};
use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use ndarray::{Array2, Axis};

const N_ROWS: usize = 20_000;

fn sweep(criterion: &mut Criterion) {
    let runtime = Runtime::new(best_level(), 1);
    let mut random = Random::new(0, 0);
    let mut draw = |shape| Array2::from_shape_fn(shape, |_| random.uniform());
    let mut group = criterion.benchmark_group("sweep");
    group.throughput(Throughput::Elements(N_ROWS as u64));
    for (n_columns, rank) in [(50, 20), (15, 10), (15, 3)] {
        let values = draw((N_ROWS, n_columns)).insert_axis(Axis(1));
        let (loadings, offsets) = (draw((n_columns, rank)), draw((1, n_columns)));
        let model = Model::new(loadings.view(), offsets.view(), 0.01).unwrap();
        for (kind, height) in [("per cell", N_ROWS), ("shared", 1)] {
            let confidence = draw((height, n_columns));
            let cells = Cells::new(values.view(), confidence.view(), 0).unwrap();
            group.bench_function(
                format!("{n_columns} columns, rank {rank}, {kind}"),
                |bench| {
                    bench.iter(|| model.sweep(&runtime, &cells, false, false).unwrap());
                },
            );
        }
    }
    group.finish();
}

criterion_group!(benches, sweep);
criterion_main!(benches);
