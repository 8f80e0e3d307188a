//! KFCKernel's three costs: a step of metric learning, the solve of one leaf, and prediction.
//!
//! Throughput is in multiply-adds, for comparison with `benches/native/peak.rs`.

use consensio::kfc_kernel::{Cells, Kernel, Loss, Parameters, Plan, Rows, Sample, fit};
use consensio::numeric::simd::best_level;
use consensio::runtime::{Random, Runtime};
use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use ndarray::{Array2, ArrayView2};

const CELL: usize = 1200;
const BATCH: usize = 256;

fn kfc_kernel(criterion: &mut Criterion) {
    let (runtime, mut random) = (Runtime::new(best_level(), 1), Random::new(0, 0));
    let mut draw = |width| Array2::from_shape_fn((CELL, width), |_| random.uniform() as f32);
    let (weights, rows) = (vec![1.0; CELL], Vec::from_iter(0..CELL as u32));
    let plan = Plan {
        kernel: Kernel {
            smoothness: 0.5,
            ridge: 0.05,
        },
        cell_size: CELL,
        // As in a large table: 60% of a leaf's rows are its own, and half of those are held out.
        wanted: &Vec::from_iter((0..CELL).map(|row| row % 10 < 3)),
        seed: 0,
    };
    for width in [10, 60] {
        let (points, targets) = (draw(width), draw(1));
        let sample = Sample::new(points.view(), targets.view(), &weights, &rows).unwrap();
        let mut group = criterion.benchmark_group(format!("{width} columns"));

        // The factor and its inverse take n³/6 each, K⁻¹ as much, and the gradient in K n³/2.
        let start = Parameters::start(&vec![0.3; width]);
        group.throughput(Throughput::Elements(
            (BATCH.pow(3) + 2 * BATCH.pow(2) * width) as u64,
        ));
        group.bench_function("gradient", |bench| {
            bench.iter(|| {
                start
                    .gradient(runtime.level, &sample, &rows[..BATCH], Loss::Squared)
                    .unwrap()
            });
        });

        let solve = || fit(&runtime, &sample, plan, &|_| Ok(())).unwrap();
        group.throughput(Throughput::Elements(
            (CELL.pow(3) / 6 + CELL.pow(2) * width / 2) as u64,
        ));
        group.bench_function("solve", |bench| bench.iter(solve));

        let fitted = solve();
        let matrix = |flat, shape| Rows::new(ArrayView2::from_shape(shape, flat).unwrap()).unwrap();
        let cells = Cells {
            smoothness: plan.kernel.smoothness,
            points: sample.points,
            centers: matrix(&fitted.centers, (1, width)),
            children: &fitted.children,
            bounds: &fitted.bounds,
            members: &fitted.members,
            coefficients: matrix(&fitted.coefficients, (CELL, 1)),
        };
        group.throughput(Throughput::Elements((CELL.pow(2) * width) as u64));
        group.bench_function("predict", |bench| {
            bench.iter(|| cells.predict(&runtime, sample.points).unwrap());
        });
        group.finish();
    }
}

criterion_group!(benches, kfc_kernel);
criterion_main!(benches);
