//! The arrays that hold the trees, and the checks that make them safe to walk.

use ndarray::ArrayView2;

use crate::error::{Result, require};

pub(super) const CORRUPT: &str =
    "the trees of this model are corrupt; save it again or fit it again";
/// The cost of one row's walk down one tree, in multiply-adds.
pub(super) const WALK_COST: usize = 64;
/// This bit of a split's feature number is set if missing values (NaN) go right.
const MISSING_GO_RIGHT: u16 = 1 << 15;

/// The trees' concatenated arrays, as read from a saved model. [`Ensemble::new`] validates them.
#[derive(Clone, Copy)]
pub struct TreeArrays<'a> {
    /// For each tree: its number of splits, its number of leaves, and the first output it adds to.
    pub layout: &'a [[u32; 3]],
    /// Each split's feature. A row goes left if its value of the feature is at most the threshold.
    /// A missing value (NaN) goes left too, unless the feature's number has its top bit set.
    pub features: &'a [u16],
    pub thresholds: &'a [f32],
    /// Each split's left and right child. A tree numbers its splits from 0, parents
    /// first, and then its leaves.
    pub children: &'a [[u16; 2]],
    /// One row for each leaf. Several splits may share a leaf.
    pub values: ArrayView2<'a, f32>,
    pub n_outputs: usize,
}

/// Trees in which every index is in range and every walk from the root ends at a leaf.
pub struct Ensemble<'a> {
    pub(super) trees: Vec<Tree<'a>>,
    pub(super) n_outputs: usize,
    n_features: usize,
}

pub(super) struct Tree<'a> {
    features: &'a [u16],
    thresholds: &'a [f32],
    pub children: &'a [[u16; 2]],
    values: &'a [f32],
    /// The number of values in a leaf.
    width: usize,
    pub first_output: usize,
}

impl<'a> Ensemble<'a> {
    pub fn new(arrays: TreeArrays<'a>, n_features: usize) -> Result<Self> {
        let total = |column: usize| -> u64 {
            let counts = arrays.layout.iter().map(|tree| u64::from(tree[column]));
            counts.sum()
        };
        let (n_splits, (n_leaves, width)) = (arrays.features.len(), arrays.values.dim());
        let values = arrays.values.to_slice().unwrap_or_default();
        require(
            total(0) == n_splits as u64
                && total(1) == n_leaves as u64
                && arrays.thresholds.len() == n_splits
                && arrays.children.len() == n_splits
                && values.len() == n_leaves * width
                && (1..=arrays.n_outputs).contains(&width),
            CORRUPT,
        )?;
        let mut trees = Vec::with_capacity(arrays.layout.len());
        let (mut splits, mut leaves) = (0..0, 0..0);
        for &[n_splits, n_leaves, first_output] in arrays.layout {
            splits = splits.end..splits.end + n_splits as usize;
            leaves = leaves.end..leaves.end + n_leaves as usize;
            let tree = Tree {
                features: &arrays.features[splits.clone()],
                thresholds: &arrays.thresholds[splits.clone()],
                children: &arrays.children[splits.clone()],
                values: &values[leaves.start * width..leaves.end * width],
                width,
                first_output: first_output as usize,
            };
            let fits_outputs = tree.first_output <= arrays.n_outputs - width;
            require(fits_outputs && tree.leads_to_leaves(leaves.len()), CORRUPT)?;
            trees.push(tree);
        }
        let last_feature = arrays.features.iter().map(|f| f & !MISSING_GO_RIGHT).max();
        require(
            last_feature.is_none_or(|last| usize::from(last) < n_features),
            "the trees split on a feature that the rows do not have",
        )?;
        Ok(Self {
            trees,
            n_outputs: arrays.n_outputs,
            n_features,
        })
    }

    /// Checks that `matrix` is in C order with one column for each feature, and returns its values.
    pub(super) fn rows<'x>(&self, matrix: ArrayView2<'x, f32>) -> Result<&'x [f32]> {
        let values = matrix.to_slice().unwrap_or_default();
        require(
            self.n_features > 0
                && matrix.ncols() == self.n_features
                && values.len() == matrix.len(),
            "rows must be in C order, with one column for each feature of the trees",
        )?;
        Ok(values)
    }
}

impl Tree<'_> {
    pub fn n_splits(&self) -> usize {
        self.features.len()
    }

    #[inline(always)]
    pub fn feature(&self, split: usize) -> usize {
        usize::from(self.features[split] & !MISSING_GO_RIGHT)
    }

    /// Which child of `split` the row goes to: 0 for left and 1 for right.
    #[inline(always)]
    pub fn branch(&self, split: usize, row: &[f32]) -> usize {
        let value = row[self.feature(split)];
        let missing_goes_right = value.is_nan() & (self.features[split] >= MISSING_GO_RIGHT);
        usize::from((value > self.thresholds[split]) | missing_goes_right)
    }

    /// Adds `scale` times the values of the leaf numbered `node` to a row of outputs.
    #[inline(always)]
    pub fn add_leaf(&self, node: usize, scale: f64, outputs: &mut [f64]) {
        let leaf = node - self.n_splits();
        if self.width == 1 {
            outputs[self.first_output] += scale * f64::from(self.values[leaf]);
            return;
        }
        let values = &self.values[leaf * self.width..][..self.width];
        for (output, &value) in outputs[self.first_output..].iter_mut().zip(values) {
            *output += scale * f64::from(value);
        }
    }

    /// Whether every child exists and comes after its parent, which rules out cycles.
    fn leads_to_leaves(&self, n_leaves: usize) -> bool {
        let Ok(n_nodes) = u16::try_from(self.n_splits() + n_leaves) else {
            return false;
        };
        // This check runs before every prediction, so it has no early exit, which lets
        // it vectorise.
        let in_order = (self.children.iter().zip(0..n_nodes)).fold(true, |valid, (pair, split)| {
            valid & (pair[0].min(pair[1]) > split) & (pair[0].max(pair[1]) < n_nodes)
        });
        n_leaves > 0 && in_order
    }
}
