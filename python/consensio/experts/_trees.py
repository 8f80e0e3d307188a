"""Fitted trees as plain arrays, which outlive the versions of the libraries that grew them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.tree import BaseDecisionTree

from consensio._consensio_native import trees as native
from consensio._core import chunks, thread_count
from consensio._table import Scaling

if TYPE_CHECKING:
    from lightgbm import Booster

# The splits and leaves of one tree are numbered in 16 bits, and features in 15.
MOST_LEAVES = 2**15
_MOST_FEATURES = _GAPS_GO_RIGHT = 2**15


@dataclass(frozen=True)
class Trees:
    """A sum of decision trees on float32 features, stored end to end."""

    #: (trees, 3): a tree's number of splits, its number of leaves, and the first output it adds to.
    layout: NDArray[np.uint32]
    #: For each split. A row goes left if its value of the feature is at most the threshold.
    #: NaN goes left too, unless the feature's number has its top bit set.
    features: NDArray[np.uint16]
    thresholds: NDArray[np.float32]
    #: (splits, 2): left and right. A tree numbers its splits, parents first, and then its leaves.
    children: NDArray[np.uint16]
    #: (leaves, outputs of one tree). Leaves of one tree with equal values may be stored once.
    values: NDArray[np.float32]
    n_outputs: int

    @classmethod
    def none(cls, n_outputs: int) -> Self:
        """No trees, whose sum is zero."""
        layout, children = np.empty((0, 3), np.uint32), np.empty((0, 2), np.uint16)
        features, thresholds = np.empty(0, np.uint16), np.empty(0, np.float32)
        return cls(layout, features, thresholds, children, np.empty((0, 1), np.float32), n_outputs)

    @classmethod
    def mean(cls, parts: Sequence[Self]) -> Self:
        return cls(
            np.concatenate([part.layout for part in parts]),
            np.concatenate([part.features for part in parts]),
            np.concatenate([part.thresholds for part in parts]),
            np.concatenate([part.children for part in parts]),
            np.concatenate([part.values for part in parts]) / np.float32(len(parts)),
            parts[0].n_outputs,
        )

    def predict(self, X: ArrayLike) -> NDArray[np.float64]:
        """An array of shape (rows, outputs)."""
        return native.predict(self, _as_rows(X), thread_count())

    def shapley_values(
        self, X: ArrayLike, background: ArrayLike, players: ArrayLike, n_players: int
    ) -> NDArray[np.float64]:
        """Exact interventional Shapley values, of shape (rows, players, outputs).

        `players` gives each feature's player. A row's values add up to its prediction less the
        mean prediction of the background.
        """
        players = np.ascontiguousarray(players, dtype=np.uint32)
        values = native.shapley_values(
            self, _as_rows(X), _as_rows(background), players, n_players, thread_count()
        )
        return values.reshape(len(values), n_players, self.n_outputs)


def _as_rows(X: ArrayLike) -> NDArray[np.float32]:
    return np.require(X, np.float32, ["C", "A"])


def tree_inputs(values: np.ndarray, scaling: Scaling, rows: np.ndarray | None = None) -> np.ndarray:
    """Those rows' midranks, which float32 holds whatever the columns' units. NaN stays."""
    if values.shape[1] > _MOST_FEATURES:
        raise ValueError(
            f"The table makes {values.shape[1]:,} features, and trees take {_MOST_FEATURES:,} at "
            "most. Select columns first, or drop the experts 'forest' and 'boosting'."
        )
    rows = np.arange(len(values)) if rows is None else rows
    inputs = np.empty((len(rows), values.shape[1]), np.float32)
    for part in chunks(*inputs.shape):
        block = values[rows[part]]
        gaps = np.isnan(block)
        block[gaps] = 0.0
        inputs[part] = np.where(gaps, np.nan, scaling.midranks(block))
    return inputs


def from_sklearn(model: BaseDecisionTree, n_outputs: int) -> Trees:
    """One tree, grown without gaps. A classifier's classes are the numbers of its outputs."""
    tree = model.tree_
    is_split = tree.children_left >= 0
    n_splits = int(is_split.sum())
    values = np.zeros((tree.node_count - n_splits, n_outputs), np.float32)
    values[:, getattr(model, "classes_", [0])] = tree.value[~is_split, 0]
    # Most leaves of a classification tree are pure, so few are distinct.
    as_bytes = values.view(f"V{values.strides[0]}").ravel()
    _, distinct, leaves = np.unique(as_bytes, return_index=True, return_inverse=True)
    numbers = np.cumsum(is_split) - 1
    numbers[~is_split] = n_splits + leaves
    children = np.column_stack([tree.children_left, tree.children_right])[is_split]
    return Trees(
        np.array([[n_splits, len(distinct), 0]], np.uint32),
        tree.feature[is_split].astype(np.uint16),
        _round_down(tree.threshold[is_split]),
        numbers[children].astype(np.uint16),
        values[distinct],
        n_outputs,
    )


def from_lightgbm(booster: "Booster", n_rounds: int) -> Trees:
    """The first rounds of a model with numeric splits, as raw scores."""
    if not n_rounds:
        return Trees.none(booster.num_model_per_iteration())
    text = booster.model_to_string(num_iteration=n_rounds)

    def field(name: str, dtype: type) -> np.ndarray:
        return np.array(" ".join(_lines_of(text, name)).split(), dtype)

    n_leaves, n_outputs = field("num_leaves", np.int64), booster.num_model_per_iteration()
    n_splits = n_leaves - 1
    children = np.column_stack([field("left_child", np.int64), field("right_child", np.int64)])
    # LightGBM writes leaf i as ~i.
    children = np.where(children < 0, np.repeat(n_splits, n_splits)[:, None] + ~children, children)
    thresholds, decisions = field("threshold", np.float64), field("decision_type", np.uint8)
    # Bit 1 sends gaps left. A feature that had none (bit 3 is clear) reads a gap as zero.
    gaps_go_left = np.where(decisions & 8, decisions & 2, thresholds >= 0)
    outputs = np.arange(len(n_leaves)) % n_outputs
    return Trees(
        np.column_stack([n_splits, n_leaves, outputs]).astype(np.uint32),
        field("split_feature", np.uint16) | np.uint16(_GAPS_GO_RIGHT) * (gaps_go_left == 0),
        _round_down(thresholds),
        children.astype(np.uint16),
        field("leaf_value", np.float32)[:, None],
        n_outputs,
    )


def _lines_of(text: str, name: str) -> Iterator[str]:
    """Each tree's entry for one field of LightGBM's text format."""
    key = f"\n{name}="
    start = text.find(key)
    while start >= 0:
        end = text.index("\n", start + 1)
        yield text[start + len(key) : end]
        start = text.find(key, end)


def _round_down(thresholds: NDArray[np.float64]) -> NDArray[np.float32]:
    """The float32 thresholds that split float32 values exactly as the given ones do."""
    # LightGBM sets gaps apart by a threshold of 1e300.
    nearest = thresholds.clip(max=np.finfo(np.float32).max).astype(np.float32)
    return np.where(nearest > thresholds, np.nextafter(nearest, np.float32(-np.inf)), nearest)
