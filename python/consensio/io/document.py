"""A model as a JSON document and named arrays, and back. The manual describes the format."""

import dataclasses
import datetime
import importlib
import math
import re
import sys
import uuid
from collections.abc import Callable
from decimal import Decimal
from inspect import get_annotations
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Bunch

from consensio._core.estimator import FORMAT_KEY, tag_of
from consensio._core.folds import SPLITTERS, SavedSplitter

Arrays = dict[str, np.ndarray]

#: Values that are written as their `str`, which labels and column names can be, and their parsers.
_AS_TEXT: dict[type, Callable[[str], object]] = {
    float: float,
    Decimal: Decimal,
    uuid.UUID: uuid.UUID,
    datetime.date: datetime.date.fromisoformat,
    datetime.datetime: datetime.datetime.fromisoformat,
    datetime.time: datetime.time.fromisoformat,
}
_PARSERS = {kind.__name__: parse for kind, parse in _AS_TEXT.items()}
#: pandas' scalars that labels can be, each with the arguments that build it again.
_PANDAS_LABELS: dict[str, Callable[[Any], list[object]]] = {
    "Interval": lambda interval: [interval.left, interval.right, interval.closed],
    "Period": lambda period: [period.start_time.isoformat(), period.freqstr],
    "Timedelta": lambda duration: [duration.to_timedelta64()],
    "Timestamp": lambda moment: [moment.isoformat()],
}
_PLAIN = (type(None), bool, int, str)
# Arrays of text and of dates, which safetensors has no type for.
_STORED_AS_BYTES = re.compile(r"<U\d+|\|S\d+|<[mM]8(\[\w+\])?")
# Shared references may multiply a model's size by at most this factor. Otherwise a file whose
# objects each refer twice to the previous one would take exponential time to predict.
_MAX_SHARING = 1000


class ForeignPartError(TypeError, ValueError):
    """A model holds something that only code could rebuild."""


class Writer:
    """Turns values into JSON. It gathers their arrays, and writes a shared object once."""

    def __init__(self) -> None:
        self.arrays: Arrays = {}
        # Both are keyed by `id`. Each entry holds its object, so that the id is never reused.
        self._array_names: dict[int, tuple[str, object]] = {}
        self._numbers: dict[int, tuple[int, object]] = {}

    def write(self, value: Any, place: str) -> object:
        """The value as JSON. `place` says where it is in the model, for error messages."""
        kind = type(value)
        if kind in _PLAIN or (kind is float and math.isfinite(value)):
            return value
        if kind in _AS_TEXT:
            return {kind.__name__: str(value)}
        if kind is list:
            return [self.write(item, f"{place}[{_label(item, i)}]") for i, item in enumerate(value)]
        if kind is tuple:
            return {"tuple": self.write(list(value), place)}
        if kind in (dict, Bunch):
            values = [self.write(item, f"{place}[{key!r}]") for key, item in value.items()]
            return {kind.__name__: [self.write(list(value), place), values]}
        if kind is datetime.timedelta:
            return {"timedelta": [value.days, value.seconds, value.microseconds]}
        if kind.__name__ in _PANDAS_LABELS and kind is getattr(
            sys.modules.get("pandas"), kind.__name__, None
        ):
            return {kind.__name__: self.write(_PANDAS_LABELS[kind.__name__](value), place)}
        if kind is bytes:
            return {"bytes": value.hex()}
        if kind is range:
            return {"range": [value.start, value.stop, value.step]}
        if kind is np.random.RandomState:
            return {"RandomState": self.write(value.get_state(), place)}
        if isinstance(value, np.generic):
            return {"scalar": self.write(np.array(value), place)}
        if kind in (np.ndarray, np.memmap):
            return self._write_array(value, place)
        if kind in SPLITTERS.values():
            value = SavedSplitter.of(value)
        return self._write_instance(value, place)

    def _write_array(self, array: np.ndarray, place: str) -> object:
        if array.dtype.kind in "OT":
            return {"objects": [array.shape, self.write(list(array.flat), place)]}
        if np.isfortran(array):
            # The memory order is kept, since it decides how sums round.
            return {"transposed": self._write_tensor(array.T, self._name(array), place)}
        return self._write_tensor(array, self._name(array), place)

    def _name(self, array: np.ndarray) -> str:
        return self._array_names.setdefault(id(array), (str(len(self.arrays)), array))[0]

    def _write_tensor(self, array: np.ndarray, name: str, place: str) -> object:
        array = np.require(array, array.dtype.newbyteorder("<"), "C")
        if _STORED_AS_BYTES.fullmatch(array.dtype.str):
            self.arrays[name] = array[..., None].view(np.uint8)
            return {"view": [name, array.dtype.str]}
        if array.dtype.kind not in "biuf" or array.itemsize > 8:
            raise _refusal(f"an array of {array.dtype}", place)
        self.arrays[name] = array
        return {"array": name}

    def _write_instance(self, value: Any, place: str) -> object:
        if id(value) in self._numbers:
            return {"same": self._numbers[id(value)][0]}
        if (tag := tag_of(value)) is None:
            function = callable(value) and getattr(value, "__name__", None)
            raise _refusal(
                f"the function {function}" if function else f"a {repr(type(value))[8:-2]}", place
            )
        if isinstance(value, BaseEstimator):
            state = value.__getstate__()
            del state[FORMAT_KEY]
            # This is scikit-learn's record of `set_fit_request` and the like, which is not saved.
            state.pop("_metadata_request", None)
            # The user's metadata is saved under its own key, outside the model.
            state.pop("metadata_", None)
        else:
            fields = (field for field in dataclasses.fields(value) if field.compare)
            state = {field.name: getattr(value, field.name) for field in fields}
        state = {key: self.write(item, f"{place}.{key}") for key, item in state.items()}
        self._numbers[id(value)] = len(self._numbers), value
        return {"instance": [tag, state]}


def _label(item: object, index: int) -> str:
    """How an error message refers to a list item: by an expert's name, or else by its index."""
    name = item[0] if type(item) is tuple and len(item) == 2 else getattr(item, "name", None)
    return repr(name) if isinstance(name, str) else str(index)


def _refusal(part: str, place: str) -> ForeignPartError:
    return ForeignPartError(
        f"Cannot save {place}: it is {part}, and a model file holds only consensio's own classes "
        "and plain data. Save this model with joblib or skops."
    )


class Reader:
    """The inverse of `Writer`. It trusts nothing, and may raise any exception."""

    def __init__(self, arrays: Arrays, version: int, find_class: Callable[[str], type]) -> None:
        self._arrays, self._version, self._find_class = arrays, version, find_class
        #: The finished instances, each with its size if nothing in it were shared.
        self._instances: list[tuple[object, int]] = []
        self._size = self._unshared_size = 0

    def read(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.read(item) for item in node]
        if not isinstance(node, dict):
            return node
        self._size, self._unshared_size = self._size + 1, self._unshared_size + 1
        ((tag, body),) = node.items()
        match tag, body:
            case "instance", [str(name), dict(state)]:
                return self._read_instance(self._find_class(name), state)
            case "same", int(number):
                instance, size = self._instances[number]
                self._unshared_size += size
                if self._unshared_size > _MAX_SHARING * self._size:
                    raise ValueError("its parts refer to each other too often")
                return instance
            case "array", str(name):
                return self._arrays[name]
            case "view", [str(name), str(dtype)] if _STORED_AS_BYTES.fullmatch(dtype):
                return _view(self._arrays[name], np.dtype(dtype))
            case "transposed", dict():
                return self.read(body).T
            case "scalar", dict():
                return self.read(body).reshape(())[()]
            case "objects", [list(shape), list(items)]:
                return np.fromiter(self.read(items), object, len(items)).reshape(shape)
            case "tuple", list():
                return tuple(self.read(body))
            case "dict" | "Bunch", [list(keys), list(values)]:
                mapping = dict(zip(self.read(keys), self.read(values), strict=True))
                return mapping if tag == "dict" else Bunch(**mapping)
            case "timedelta", [int(), int(), int()]:
                return datetime.timedelta(*body)
            case _, list() if tag in _PANDAS_LABELS:
                return getattr(importlib.import_module("pandas"), tag)(*self.read(body))
            case "bytes", str():
                return bytes.fromhex(body)
            case "range", [int(), int(), int()] if len(range(*body)) <= 2**16:
                return range(*body)
            case "RandomState", dict():
                return _random_state(self.read(body))
            case _, str() if tag in _PARSERS:
                return _PARSERS[tag](body)
        raise ValueError(f"it has a malformed entry of the kind {tag!r:.50}")

    def _read_instance(self, kind: Any, state: dict[str, object]) -> object:
        before = self._unshared_size
        state = {key: self.read(item) for key, item in state.items()}
        if issubclass(kind, BaseEstimator):
            if hidden := [key for key in state if callable(getattr(kind, key, None))]:
                raise ValueError(f"it replaces the method {hidden[0]!r} of {kind.__name__}")
            instance = kind.__new__(kind)
            instance.__setstate__(state | {FORMAT_KEY: self._version})
        else:
            _check_scalars(kind, state)
            instance = kind(**state)
        self._instances.append((instance, self._unshared_size - before))
        return instance


def _check_scalars(kind: type, state: dict[str, object]) -> None:
    """Check the types of flags and strings. A large number as a flag could exhaust the memory."""
    declared = {name: hint for base in kind.__mro__ for name, hint in get_annotations(base).items()}
    for name, value in state.items():
        for hint, allowed in (bool, bool | np.bool_), (str, str):
            if declared.get(name) is hint and not isinstance(value, allowed):
                raise ValueError(f"{name!r} of its {kind.__name__} is no {hint.__name__}")


def _view(raw: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if dtype.kind == "U" and raw.view("<u4").max(initial=0) > 0x10FFFF:
        raise ValueError("it has text that is not Unicode")
    return raw.view(dtype).squeeze(axis=-1)


def _random_state(state: tuple[str, np.ndarray, int, int, float]) -> np.random.RandomState:
    key, position = state[1:3]
    # NumPy does not check the position, and would read past the end of the state array.
    if not 0 <= position <= len(key) == 624:
        raise ValueError("it has a malformed random state")
    random = np.random.RandomState(0)
    random.set_state(state)
    return random
