"""Bringing the state of a model saved in an older format up to the current one."""

import inspect
from collections.abc import Callable
from typing import Any

from consensio._core import Estimator

#: An estimator's attributes by name, as they were saved.
State = dict[str, Any]

#: Each step edits the state of its class and of any subclass. They run in this order.
_FROM_FORMAT_1: dict[type, Callable[[State], None]] = {}


def upgrade(estimator: Estimator, state: State) -> None:
    """Edit a format 1 state in place. The estimators inside it are upgraded already."""
    for name, parameter in inspect.signature(type(estimator)).parameters.items():
        if parameter.default is not parameter.empty:
            state.setdefault(name, parameter.default)
    for kind, step in _FROM_FORMAT_1.items():
        if isinstance(estimator, kind):
            step(state)
