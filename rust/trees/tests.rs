use fearless_simd::Level;
use ndarray::{ArrayView2, array};
use proptest::collection::vec;
use proptest::prelude::*;

use super::*;
use crate::runtime::Runtime;

fn runtime() -> Runtime<'static> {
    Runtime::new(Level::new(), 1)
}

/// 1 where both features are positive, and 0 elsewhere.
fn conjunction() -> TreeArrays<'static> {
    TreeArrays {
        layout: &[[2, 2, 0]],
        features: &[0, 1],
        thresholds: &[0.0, 0.0],
        children: &[[2, 1], [2, 3]],
        values: ArrayView2::from_shape((2, 1), &[0.0, 1.0]).unwrap(),
        n_outputs: 1,
    }
}

#[test]
fn a_value_at_the_threshold_goes_left() {
    let ensemble = Ensemble::new(conjunction(), 2).unwrap();
    let x = array![[1.0, 1.0], [1.0, 0.0], [0.0, 1.0]];
    let sums = predict(&runtime(), &ensemble, x.view()).unwrap();
    assert_eq!(sums, array![[1.0], [0.0], [0.0]]);
}

#[test]
fn a_gap_goes_where_its_split_says() {
    let arrays = TreeArrays {
        features: &[1 << 15, 1],
        ..conjunction()
    };
    let ensemble = Ensemble::new(arrays, 2).unwrap();
    let x = array![[f32::NAN, 1.0], [1.0, f32::NAN]];
    let sums = predict(&runtime(), &ensemble, x.view()).unwrap();
    assert_eq!(sums, array![[1.0], [0.0]]);
}

#[test]
fn features_share_a_conjunction_unless_they_are_one_player() {
    let ensemble = Ensemble::new(conjunction(), 2).unwrap();
    let (x, background) = (array![[1.0, 1.0]], array![[0.0, 0.0]]);
    let values = |players| {
        shapley_values(
            &runtime(),
            &ensemble,
            x.view(),
            background.view(),
            players,
            2,
        )
        .unwrap()
    };
    assert_eq!(values(&[0, 1]), array![[0.5, 0.5]]);
    assert_eq!(values(&[1, 1]), array![[0.0, 1.0]]);
}

#[test]
fn a_cycle_is_refused() {
    let arrays = TreeArrays {
        children: &[[2, 1], [0, 3]],
        ..conjunction()
    };
    assert!(Ensemble::new(arrays, 2).is_err());
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(4_000))]

    #[test]
    fn arbitrary_arrays_are_refused_or_give_values_that_add_up(
        layout in [1..4_u32, 1..4_u32, 0..2_u32],
        features in vec(0..3_u16, 2),
        children in vec([0..5_u16, 0..5_u16], 2),
    ) {
        let arrays = TreeArrays {
            layout: &[layout],
            features: &features,
            children: &children,
            ..conjunction()
        };
        let (x, background) = (array![[1.0, -1.0]], array![[-1.0, 1.0]]);
        if let Ok(ensemble) = Ensemble::new(arrays, 2) {
            let sum = |rows| predict(&runtime(), &ensemble, rows).unwrap().sum();
            let change = sum(x.view()) - sum(background.view());
            let values = shapley_values(&runtime(), &ensemble, x.view(), background.view(), &[0, 1], 2);
            prop_assert!(values.map_or(true, |values| values.sum() == change));
        }
    }
}
