"""What every estimator shares: a versioned saved state, and fits that are all or nothing."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar, Concatenate, ParamSpec, TypeVar

import numpy as np
from sklearn.base import BaseEstimator

FORMAT_VERSION = 3
_FORMAT_KEY = "_consensio_format"

_Self = TypeVar("_Self", bound=BaseEstimator)
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


class Estimator(BaseEstimator):
    """A scikit-learn estimator whose saved state says which format it is in."""

    #: Edits the state of an older format. `consensio.io`, which knows every estimator, sets it.
    _upgrade: ClassVar[Callable[["Estimator", dict[str, object], int], None]]

    def __getstate__(self) -> dict[str, object]:
        return {**super().__getstate__(), _FORMAT_KEY: FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version = state.pop(_FORMAT_KEY)
        if version > FORMAT_VERSION:
            raise ValueError(
                f"This {type(self).__name__} was saved in format {version}, and this release of "
                f"consensio reads formats up to {FORMAT_VERSION}. Upgrade consensio to open it."
            )
        if version < FORMAT_VERSION:
            self._upgrade(state, version)
        super().__setstate__(aligned(state))


def aligned(state: Any) -> Any:
    """`state` with its arrays aligned. One that crossed a network may start at any byte."""
    if isinstance(state, np.ndarray):
        return state if state.flags.aligned else state.copy(order="K")
    if type(state) is dict:
        return {key: aligned(value) for key, value in state.items()}
    if type(state) in (list, tuple):
        return type(state)(map(aligned, state))
    if isinstance(state, tuple) and hasattr(state, "_make"):
        return state._make(map(aligned, state))
    if dataclasses.is_dataclass(state) and type(state).__module__.startswith("consensio."):
        # In place, so that state which several estimators share stays shared.
        vars(state).update(aligned(vars(state)))
    return state


def atomic_fit(
    fit: Callable[Concatenate[_Self, _Arguments], _Result],
) -> Callable[Concatenate[_Self, _Arguments], _Result]:
    """Start `fit` with no fitted attributes, and put everything back if it fails."""

    @functools.wraps(fit)
    def guarded(self: _Self, /, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        state = vars(self)
        before = dict(state)
        try:
            for name in before:
                if name.endswith("_"):
                    del state[name]
            return fit(self, *args, **kwargs)
        except BaseException:
            state.clear()
            state.update(before)
            raise

    return guarded
