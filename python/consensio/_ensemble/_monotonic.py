"""Monotonic constraints: reading them, and finding the experts and combiners that keep them."""

import numbers
import warnings
from collections.abc import Hashable, Mapping

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone

from consensio._table import TableEncoder
from consensio.combiners import Blend, Ewa, LogPool, LossStack, Mean, WeightedMean

Constraints = Mapping[Hashable, int] | ArrayLike | None


def column_labels(model: BaseEstimator) -> list[Hashable]:
    """Integer labels count too, and come before positions, as they do in `columns`."""
    return model._column_labels() or []


def input_signs(model: BaseEstimator, n_classes: int) -> np.ndarray | None:
    """The model's `monotonic_cst` for each of its input columns; None if it binds none."""
    if getattr(model, "monotonic_cst", None) is None:
        return None
    n_columns = getattr(model, "n_features_in_", 0)
    signs = _read_signs(model.monotonic_cst, n_columns, column_labels(model))
    if signs.any() and n_classes > 2:
        raise ValueError(f"monotonic_cst is for regression or two classes, but y has {n_classes}.")
    return signs if signs.any() else None


def _read_signs(given: Constraints, n_columns: int, names: list[Hashable]) -> np.ndarray:
    """-1, 0 or 1 for each column."""
    given = {} if given is None else given
    # A pandas Series is read by its labels, like a dict.
    if hasattr(given, "items"):
        pairs = given.items()
    elif np.shape(given) == (n_columns,):
        # A list goes by position alone, even where the labels are integers.
        pairs, names = enumerate(np.asarray(given).tolist()), []
    else:
        raise ValueError(
            f"monotonic_cst must be a dict, or list a value for all {n_columns} columns."
        )
    signs = np.zeros(n_columns, np.int8)
    for column, sign in pairs:
        position = names.index(column) if column in names else column
        if not (isinstance(position, numbers.Integral) and 0 <= int(position) < n_columns):
            raise ValueError(f"monotonic_cst names {column!r}, which is not a column of X.")
        if not (isinstance(sign, numbers.Real) and sign in (-1, 0, 1)):
            raise ValueError(f"monotonic_cst must be -1, 0 or 1, but is {sign!r} for {column!r}.")
        signs[int(position)] = float(sign)
    return signs


def encoded_signs(signs: np.ndarray, encoder: TableEncoder | None) -> np.ndarray:
    """From input columns to encoded ones. The indicator of a missing value or a marker is free."""
    assert encoder is not None
    ordered = np.isin(encoder.roles, ["number", "gap", "mention"])
    ordered &= np.array(encoder.columns_.kind)[encoder.sources[:, 0]] != "tags"
    for column in encoder.sources[~ordered].ravel():
        name, kind = encoder.column_names[column], encoder.columns_.kind[column]
        if signs[column] and kind != "drop":
            raise ValueError(
                f"monotonic_cst needs numbers, but column {name!r} was read as {kind}. Convert "
                "it, or give its kind as 'number' in columns=."
            )
    return np.where(encoder.roles == "number", signs[encoder.sources[:, 0]], 0).astype(np.int8)


def constrained(
    experts: list[tuple[str, BaseEstimator]], signs: np.ndarray, names: list[Hashable]
) -> list[tuple[str, BaseEstimator]]:
    """Copies of the experts that can keep the `signs`, set to do so besides any of their own."""
    kept, foreign = [], []
    for name, expert in experts:
        # A frozen estimator, which cannot be changed, lists only the estimator that it wraps.
        parameters = expert.get_params(deep=False) if hasattr(expert, "get_params") else {}
        option = "monotonic_cst" if "monotonic_cst" in parameters else "monotone_constraints"
        if option in parameters or type(expert).__module__.startswith("lightgbm."):
            own = _read_signs(parameters.get(option), len(signs), names)
            both = tuple(np.where(signs, signs, own).tolist())
            kept.append((name, clone(expert).set_params(**{option: both})))
        elif not type(expert).__module__.startswith("consensio."):
            foreign.append(name)
    if not kept:
        raise ValueError(
            "No expert can keep monotonic_cst. Use the default pool, or add an expert that has "
            "that parameter, such as HistGradientBoostingRegressor."
        )
    if foreign:
        warnings.warn(
            f"The experts {foreign} have no monotonic_cst parameter, and are left out.",
            stacklevel=2,
        )
    return kept


def check_combiner(combiner: BaseEstimator) -> None:
    """Refuse a combiner whose prediction could fall as an expert's rises."""
    positive = type(combiner) is WeightedMean and combiner.positive
    if not (positive or type(combiner) in (Mean, Blend, Ewa, LogPool, LossStack)):
        raise ValueError(
            f"{type(combiner).__name__} cannot keep monotonic_cst. Use the default combiner, "
            "'mean', 'blend', 'ewa', 'log_pool' or WeightedMean(positive=True)."
        )
