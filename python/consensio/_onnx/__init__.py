"""Table models as ONNX graphs. Only `to_onnx` may be used without the extra."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from consensio._core.checks import check_fraction, needs_extra
from consensio._estimators.base import TableModel


def to_onnx(model: TableModel, quantiles: ArrayLike | None = None) -> Any:
    """The whole of a fitted table model, from raw columns to predictions, in standard operators.

    Parameters
    ----------
    model : Consensus, KFC, KFCBoost or KFCKernel estimator
    quantiles : float or array-like of shape (levels,), optional
        For a regressor: the levels of an output `quantiles`.

    Returns
    -------
    onnx.ModelProto
        It has an input of shape (rows,) for each column in use, under its name. Numbers are doubles
        with NaN for a missing value, dates are seconds since 1970 on the local clock, and
        categories are strings with "". The outputs are `prediction`, and `probabilities` or
        `quantiles`, shaped as the model's methods return them.

    Raises
    ------
    ValueError
        If a part or a column has no faithful form in ONNX. The message names it, and the cure.

    Examples
    --------
    >>> import consensio
    >>> rows = [{"size": size, "town": "ab"[size % 2]} for size in range(60)]
    >>> model = consensio.KFCBoostRegressor().fit(rows, [size % 7 for size in range(60)])
    >>> [one.name for one in consensio.to_onnx(model).graph.input]
    ['size', 'town']
    """
    if not isinstance(model, TableModel):
        raise TypeError(
            f"to_onnx takes a Consensus, KFC, KFCBoost or KFCKernel estimator, not a "
            f"{type(model).__name__}. Of a pipeline or a search, pass the fitted model inside."
        )
    with needs_extra("onnx"):
        from consensio._onnx.export import export
    models, levels = model._models, None
    if quantiles is not None:
        if any(one.intervals is None for one in models):
            raise ValueError("Only a regressor that held rows out has quantiles. Leave them out.")
        given = [check_fraction("quantiles", one) for one in np.ravel(quantiles).tolist()]
        if not given:
            raise ValueError("quantiles is empty. Give some levels, or None.")
        levels = np.reshape(given, (-1,) if np.ndim(quantiles) else ()).clip(1e-15, 1 - 1e-15)
    return export(models, levels)
