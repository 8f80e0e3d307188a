"""What a saved model is made of: estimators and frozen parts, each under a stable tag.

Model files and pickles name a class only by its tag, so a class may move or be renamed freely.
"""

import dataclasses
import functools
import importlib
import inspect
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, is_dataclass
from typing import Any, Concatenate, ParamSpec, TypeVar, dataclass_transform

import numpy as np
from sklearn.base import BaseEstimator

FORMAT_VERSION = 3
FORMAT_KEY = "_consensio_format"
#: `MIGRATIONS` maps each earlier format to the function that updates an estimator's state.
MIGRATIONS: dict[int, Callable[[BaseEstimator, dict[str, Any]], dict[str, Any]]] = {}
CLASSES: dict[str, type] = {}
_TAGS: dict[type, str] = {}
# This maps each estimator class to a dataclass that has its parameters as fields.
_PARAMETERS: dict[type, type] = {}
_OPTIONAL_PACKAGES = ("dask", "neural")

_Class = TypeVar("_Class", bound=type)

_Self = TypeVar("_Self", bound=BaseEstimator)
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


@dataclass_transform(eq_default=False, frozen_default=True)
def part(tag: str, *, eq: bool = False) -> Callable[[_Class], _Class]:
    """Make a class a frozen dataclass that a model may hold."""

    def declare(kind: Any) -> Any:
        kind.__reduce_ex__ = _reduce_part
        return _register(dataclass(kind, frozen=True, eq=eq), tag)

    return declare


@dataclass_transform(eq_default=False)
def estimator(tag: str | None = None) -> Callable[[_Class], _Class]:
    """Give a scikit-learn estimator a saved form, and a constructor of its annotated parameters.

    They are keyword-only, except those before a `_: KW_ONLY`. A base class has no `tag`.
    """

    def declare(kind: Any) -> Any:
        if "__init__" not in vars(kind):
            _write_constructor(kind)
        if kind.__getstate__ is BaseEstimator.__getstate__:
            kind.__getstate__, kind.__setstate__ = _get_state, _set_state
            kind.__reduce_ex__ = _reduce_estimator
        return kind if tag is None else _register(kind, tag)

    return declare


def _write_constructor(kind: Any) -> None:
    """Take `__init__` from a separate dataclass: Dask hashes a dataclass by its fields alone."""
    annotations = inspect.get_annotations(kind)
    namespace = {name: value for name, value in vars(kind).items() if name in annotations}
    bases = tuple(_PARAMETERS[base] for base in kind.__mro__ if base in _PARAMETERS)
    if annotations or bases:
        namespace |= {"__annotations__": annotations, "__module__": kind.__module__}
        fields = type(kind.__name__, bases, namespace)
        _PARAMETERS[kind] = dataclass(fields, kw_only=KW_ONLY not in annotations.values())
        kind.__init__ = vars(fields)["__init__"]


def _register(kind: _Class, tag: str) -> _Class:
    if tag in CLASSES and CLASSES[tag].__module__ != kind.__module__:
        raise ValueError(f"The tag {tag!r} belongs to {CLASSES[tag]}. Choose another.")
    CLASSES[tag], _TAGS[kind] = kind, tag
    return kind


def tag_of(value: object) -> str | None:
    return _TAGS.get(type(value))


def is_built_in(value: object) -> bool:
    """Whether its class is one of ours. A user's subclass is not: it may override any method."""
    return type(value) in _TAGS


def class_of(tag: str) -> Any:
    importlib.import_module("consensio._public")
    if (package := tag.partition(".")[0]) in _OPTIONAL_PACKAGES:
        importlib.import_module(f"consensio.{package}")
    if tag not in CLASSES:
        raise ValueError(f"it has the tag {tag!r:.100}, which no imported class has")
    return CLASSES[tag]


def check_format(version: int, subject: str) -> None:
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{subject} was saved in format {version}, and this release of consensio reads formats "
            f"up to {FORMAT_VERSION}. Upgrade consensio to open it."
        )


def _get_state(self: BaseEstimator) -> dict[str, object]:
    return BaseEstimator.__getstate__(self) | {FORMAT_KEY: FORMAT_VERSION}


def _set_state(self: BaseEstimator, state: dict[str, Any]) -> None:
    state = dict(state)
    check_format(version := state.pop(FORMAT_KEY), f"This {type(self).__name__}")
    if version < FORMAT_VERSION:
        state = MIGRATIONS[version](self, state)
    BaseEstimator.__setstate__(self, aligned(state))


def _reduce_estimator(self: BaseEstimator, protocol: int) -> object:
    if (tag := tag_of(self)) is None:
        return object.__reduce_ex__(self, protocol)
    return _restore, (tag, FORMAT_VERSION), self.__getstate__()


def _reduce_part(self: Any, protocol: int) -> object:
    if (tag := tag_of(self)) is None:
        return object.__reduce_ex__(self, protocol)
    values = {field.name: vars(self)[field.name] for field in dataclasses.fields(self)}
    return _restore, (tag, FORMAT_VERSION, values)


def _restore(tag: str, version: int, values: dict[str, object] | None = None) -> object:
    """A part with these `values`, or an estimator whose state pickle sets next."""
    check_format(version, "This model")
    kind = class_of(tag)
    return kind.__new__(kind) if values is None else kind(**aligned(values))


# Pickles store this function's module and name, so both must stay the same if the file moves.
_restore.__module__ = "consensio"


def aligned(state: Any) -> Any:
    """`state` with its arrays aligned in memory, which arrays from a network may not be."""
    if isinstance(state, np.ndarray):
        return state if state.flags.aligned else state.copy(order="K")
    if type(state) is dict:
        return {key: aligned(value) for key, value in state.items()}
    if type(state) in (list, tuple):
        return type(state)(map(aligned, state))
    if isinstance(state, tuple) and hasattr(state, "_make"):
        return state._make(map(aligned, state))
    if is_dataclass(type(state)) and hasattr(state, "__dict__") and not is_built_in(state):
        # The update is in place, so shared objects stay shared. A part has aligned its own arrays.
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
