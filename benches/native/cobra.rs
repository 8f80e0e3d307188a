//! Kernel-weighted sums on one thread. Throughput is in pairs.

use consensio::cobra::{Distance, Kernel, Pairs, Term, sums};
use consensio::numeric::simd::best_level;
use consensio::runtime::{Random, Runtime};
use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use ndarray::Array2;

const N_ROWS: usize = 2000;
const N_EXPERTS: usize = 5;

fn weighted_sums(criterion: &mut Criterion) {
    let mut random = Random::new(0, 0);
    let mut table = |width| Array2::from_shape_simple_fn((N_ROWS, width), || random.uniform());
    let (queries, reference) = (table(N_EXPERTS), table(N_EXPERTS));
    let runtime = Runtime::new(best_level(), 1);
    let terms = [Term {
        distance: Distance::SquaredEuclidean,
        columns: 0..N_EXPERTS,
    }];
    let mut group = criterion.benchmark_group("cobra");
    group.throughput(Throughput::Elements((N_ROWS * N_ROWS) as u64));
    for (name, kernel, n_bandwidths, payload_width) in [
        ("predict", Kernel::Gaussian, 1, 2),
        ("predict_epanechnikov", Kernel::Polynomial(1), 1, 2),
        ("tune_16_doublings", Kernel::Gaussian, 16, 2),
        ("local_stack_moments", Kernel::Gaussian, 3, 35),
    ] {
        let bandwidths = Array2::from_shape_fn((n_bandwidths, 1), |(i, _)| f64::from(1 << i));
        let payload = table(payload_width);
        let (queries, reference) = (queries.view(), reference.view());
        let pairs = Pairs::new(queries, reference, &terms, kernel, bandwidths.view()).unwrap();
        group.bench_function(name, |bencher| {
            bencher.iter(|| sums(&runtime, &pairs, payload.view(), false).unwrap())
        });
    }
}

criterion_group!(benches, weighted_sums);
criterion_main!(benches);
