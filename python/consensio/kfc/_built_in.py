"""KFC with the built-in local models: their inputs, their predictions and their explanation."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import special

from consensio._core import progress
from consensio._ensemble import Training
from consensio._loss import LogLoss
from consensio._table import SAMPLE_ROWS, Scaling, sample_rows
from consensio.kfc import _linear, _views
from consensio.kfc._explanation import add_local_models, through
from consensio.kfc._views import Model

# The global model reads the values and the ranks of this many columns, the most relevant first.
# It costs their square for each class, so many classes get fewer.
_GLOBAL_VALUES = 320
_GLOBAL_RANKS = 48
_FEWEST_GLOBAL_VALUES = 80
_LOCAL_INPUTS = 23
_SUREST_LOGIT = 8.0


def choose_inputs(
    model: Model, X: np.ndarray, orders: list[np.ndarray], random: np.random.RandomState
) -> None:
    """Set the `features` that make the design, and which of them are each view's `inputs`.

    A view reads the first columns of its draw in `orders`, as ranks or as values.
    """
    scaling, n_columns = model["scaling"], len(model["relevance"])
    best_first = np.argsort(-model["relevance"], kind="stable")
    n_outputs = model["n_classes"] if model["n_classes"] > 2 else 1
    valued = best_first[: max(int(_GLOBAL_VALUES / n_outputs**0.5), _FEWEST_GLOBAL_VALUES)]
    # Without clipping, trends must go on beyond the data, and ranks are flat there.
    ranked = valued[_curved(X, scaling)[valued]][: _GLOBAL_RANKS if scaling.clip else 0]
    model["features"] = np.concatenate([n_columns + valued, ranked])
    # Where the design has each column as a value, and as a rank if it can. The intercept is first.
    places = np.zeros((2, n_columns), np.uint32)
    places[:, valued] = 1 + np.arange(len(valued))
    places[1, ranked] = 1 + len(valued) + np.arange(len(ranked))
    drawn = (places[random.randint(2), order] for order in orders)
    model["inputs"] = np.array(
        [[0, *columns[columns > 0][:_LOCAL_INPUTS]] for columns in drawn], np.uint32
    )


def _curved(X: np.ndarray, scaling: Scaling) -> np.ndarray:
    """Which columns' ranks say more than their values.

    Those of an evenly spread column differ by sampling noise, which the global model would fit.
    """
    ranks, values = np.split(scaling.standardize(X), 2, axis=1)
    shared = np.einsum("nj,nj->j", ranks, values) ** 2
    return shared < 0.99 * (ranks**2).sum(axis=0) * (values**2).sum(axis=0)


def _layout(model: Model, X: np.ndarray, first_row: int = 0) -> dict[str, Any]:
    design = np.ones((len(X), 1 + len(model["features"])))
    design[:, 1:] = model["scaling"].standardize(X).take(model["features"], axis=1)
    labels, shares = _views.memberships(model["views"], _views.to_domain(model, X, first_row))
    return {
        "design": design,
        "labels": labels,
        "shares": shares,
        "inputs": model["inputs"],
        "sizes": _sizes(model),
    }


def _sizes(model: Model) -> np.ndarray:
    return np.array([len(view["centers"]) for view in model["views"]], np.uint32)


def make_blocks(
    model: Model, X: np.ndarray, y: np.ndarray, weights: np.ndarray | None
) -> Iterator[_linear.Block]:
    """The rows, `SAMPLE_ROWS` at a time."""
    weights = np.ones(len(y)) if weights is None else weights / model["usual_weight"]
    for rows in _cuts(len(y)):
        if model["n_classes"]:
            targets = LogLoss(model["n_classes"]).targets(y[rows])
        else:
            targets = model["target"].to_scores(y[rows])[:, None]
        yield _linear.Block(_layout(model, X[rows]), targets, weights[rows])


def _cuts(n_rows: int) -> list[slice]:
    size = SAMPLE_ROWS
    return [slice(start, start + size) for start in range(0, n_rows, size)]


def fit(
    model: Model,
    training: Training,
    total: _linear.Total | None = None,
    *,
    leave_one_out: bool,
    verbose: bool = False,
) -> tuple[dict[str, np.ndarray], Any]:
    """The coefficients, and if asked, the left-out predictions for `sample_rows` of the rows.

    With `total`, the models are fitted to the rows behind it, and `training` is their sample.
    """
    few = training.take(sample_rows(len(training.y)))
    (sample,) = blocks = list(make_blocks(model, few.X, few.y, few.weights))
    if len(few.y) < len(training.y):
        blocks = list(make_blocks(model, training.X, training.y, training.weights))
    total = total or _linear.total_over(blocks)
    outputs = progress(
        range(sample.targets.shape[1]), verbose=verbose, label="Fitting local models"
    )
    options = {"logistic": model["n_classes"] > 0, "leave_one_out": leave_one_out}
    fits = [_linear.fit_output(output, sample, total, **options) for output in outputs]
    base, local, scores = zip(*fits, strict=True)
    coefficients = {"base": np.stack(base), "local": np.stack(local, axis=1)}
    return coefficients, _from_scores(model, np.stack(scores, axis=2)) if leave_one_out else None


def _from_scores(model: Model, scores: np.ndarray) -> np.ndarray:
    """Values or probabilities, from the scores of the global model and of each view."""
    scores = scores[:, 0 if model["include_global"] else 1 :]
    if not model["n_classes"]:
        return model["target"].to_values(scores[:, :, 0])
    if model["n_classes"] == 2:
        scores = np.concatenate([-scores, scores], axis=2)
    odds = special.expit(scores.clip(-_SUREST_LOGIT, _SUREST_LOGIT))
    return odds / odds.sum(axis=2, keepdims=True)


def predict(model: Model, coefficients: dict[str, np.ndarray], X: np.ndarray) -> np.ndarray:
    """Predictions of shape (rows, experts) or (rows, experts, classes)."""
    layouts = (_layout(model, X[rows], rows.start) for rows in _cuts(len(X)))
    scores = (_linear.predict_scores(layout, **coefficients) for layout in layouts)
    return np.concatenate([_from_scores(model, part) for part in scores])


def average(fits: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Several folds' models as one: they share their clusters."""
    return {name: np.mean([fit[name] for fit in fits], axis=0) for name in fits[0]}


def keep_views(model: Model, kept: np.ndarray) -> None:
    owners = np.repeat(np.arange(len(model["views"])), _sizes(model))
    (coefficients,) = model["fits"]
    coefficients["local"] = coefficients["local"][np.isin(owners, kept)]
    model["inputs"] = model["inputs"][kept]


def _pooled_form(model: Model) -> Callable[[np.ndarray], np.ndarray]:
    """What a linear combiner sees of a score, less anything that all classes share."""
    if not model["n_classes"]:
        bounds = model["target"].to_scores(model["target"].bounds)
        return lambda scores: scores.clip(*bounds)
    if model["n_classes"] == 2:
        return lambda scores: scores.clip(-_SUREST_LOGIT, _SUREST_LOGIT)
    return lambda scores: special.log_expit(scores.clip(-_SUREST_LOGIT, _SUREST_LOGIT))


def split_scores(
    model: Model, X: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's clusters, the experts' baseline, and what columns add to their weighted sum.

    The last is (columns, rows, outputs). Scores are in the form that a linear combiner pools.
    """
    layout, (coefficients,) = _layout(model, X), model["fits"]
    design, base, form = layout["design"], coefficients["base"], _pooled_form(model)
    sources, baseline = model["features"] % X.shape[1], base[:, 0]
    overall = np.zeros((X.shape[1], len(X), len(base)))
    for place, column in enumerate(sources, start=1):
        overall[column] += design[:, place, None] * base[:, place]
    weights = weights if model["include_global"] else np.append(0.0, weights)
    contributions = weights[0] * through(form, baseline, overall)
    shares = np.ones(layout["labels"].shape) if layout["shares"] is None else layout["shares"]
    by_view = np.split(coefficients["local"], np.cumsum(layout["sizes"], dtype=np.intp)[:-1])
    for index, (view, inputs) in enumerate(
        zip(model["views"], model["inputs"][:, 1:], strict=True)
    ):
        local = np.einsum("nk,nkot->not", shares[index], by_view[index][layout["labels"][index]])
        own = overall.copy()
        add_local_models(
            own, local, design[:, inputs], sources[inputs - 1], view["columns"], model["relevance"]
        )
        contributions += weights[1 + index] * through(form, baseline, own)
    return layout["labels"][:, :, 0].T, form(baseline), contributions
