"""Model files: arrays and JSON in the safetensors format, with no code."""

import contextlib
import hashlib
import json
import math
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import safe_open
from sklearn.base import BaseEstimator

from consensio._consensio_native import __version__
from consensio._core.estimator import FORMAT_VERSION, check_format, class_of, is_built_in
from consensio._core.files import regular_file_status, replacing
from consensio.io.document import Arrays, Reader, Writer
from consensio.io.migrations.old_classes import old_class

_KEY = "consensio"
# An empty array takes no bytes however long its other axes are, so their length is limited.
_LONGEST_EMPTY_AXIS = 2**24


def save(
    model: BaseEstimator, path: str | os.PathLike[str], metadata: Mapping[str, Any] | None = None
) -> None:
    """Write a model to one safetensors file, which `load` opens without running any code.

    The file appears whole or not at all. If saving fails, an earlier file stays as it was.
    Saving over a file keeps its group and permissions, and its owner if the system allows that.

    Parameters
    ----------
    model : estimator or combiner of consensio
    path : str or path
    metadata : dict, optional
        JSON values, such as a run's id, which the loaded model has as `metadata_`. By default a
        model that was loaded keeps its own.

    Raises
    ------
    TypeError
        If the model holds a function or another library's estimator. The message names the part.
    OSError
        If `path` is not a regular file, or belongs to a group that you may not give a file to.

    Examples
    --------
    >>> import tempfile
    >>> import consensio
    >>> model = consensio.BregmanKMeans(2, random_state=0).fit([[1.0], [2.0], [9.0]])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     consensio.save(model, f"{folder}/model.safetensors")
    ...     consensio.load(f"{folder}/model.safetensors").cluster_centers_.max().item()
    9.0
    """
    if not (isinstance(model, BaseEstimator) and is_built_in(model)):
        raise TypeError(
            f"save(model, path) takes a model of consensio, not a {type(model).__name__}. Save "
            "other libraries' objects with joblib or skops."
        )
    metadata = _plain_metadata(getattr(model, "metadata_", {}) if metadata is None else metadata)
    writer = Writer()
    content = pack(writer.write(model, type(model).__name__), writer.arrays, metadata)
    with replacing(path) as draft:
        draft.write_bytes(content)


def _plain_metadata(metadata: object) -> dict[str, Any]:
    """The metadata as `load` will return it. NumPy's numbers and arrays become Python's."""

    def as_python(value: object) -> object:
        if not isinstance(value, np.generic | np.ndarray) or value.dtype.kind in "mM":
            raise TypeError(f"it has a {type(value).__name__}")
        return value.tolist()

    def has_string_keys(value: object) -> bool:
        if isinstance(value, dict):
            return all(isinstance(key, str) and has_string_keys(one) for key, one in value.items())
        return not isinstance(value, list | tuple) or all(map(has_string_keys, value))

    try:
        plain = json.loads(json.dumps(metadata, allow_nan=False, default=as_python))
        if not (isinstance(metadata, dict) and has_string_keys(metadata)):
            raise TypeError("it is no dict, or has a key that is no string")
    except (TypeError, ValueError) as error:
        raise type(error)(
            f"metadata must be a dict of JSON values ({error}). Convert the others to strings."
        ) from None
    return plain


def pack(model: object, arrays: Arrays, metadata: Mapping[str, Any] | None = None) -> bytes:
    """The bytes of a file that holds what a `Writer` gave."""
    document = {
        "format": FORMAT_VERSION,
        "release": __version__,
        "size": sum(array.size for array in arrays.values()),
        "model": model,
    } | ({"metadata": metadata} if metadata else {})
    document = {"sha256": _checksum(document, arrays)} | document
    try:
        return safetensors.numpy.save(arrays, {_KEY: _as_json(document)})
    except safetensors.SafetensorError as error:
        raise ValueError(
            f"Cannot save this model ({error}). Its names and levels may take at most 100 MB. "
            "Save it with joblib or skops."
        ) from error


def _as_json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), allow_nan=False)


def _checksum(document: Mapping[str, object], arrays: Arrays) -> str:
    covered = [
        document[key] for key in ("format", "release", "model", "metadata") if key in document
    ]
    digest = hashlib.sha256(_as_json(covered).encode())
    for name, array in sorted(arrays.items()):
        digest.update(_as_json([name, array.dtype.str, array.shape]).encode())
        digest.update(array.reshape(-1).data)
    return digest.hexdigest()


def load(path: str | os.PathLike[str]) -> Any:
    """Open a model that `save` wrote. No code in the file runs, since it can hold none.

    Parameters
    ----------
    path : str or path

    Raises
    ------
    ValueError
        If the file is cut short, altered, no model, or from a newer release.
    OSError
        If `path` cannot be opened, or is not a regular file.
    """
    path = os.fspath(path)
    regular_file_status(path)
    # Open the file first, so that a failure is an OSError and is not reported as a damaged file.
    open(path, "rb").close()
    with _faults_of(path), safe_open(path, "numpy") as file:
        if _KEY not in (metadata := file.metadata() or {}):
            raise ValueError("it holds no model of consensio")
        document = json.loads(metadata[_KEY])
        if (version := document["format"]) <= FORMAT_VERSION:
            return _read_model(document, file)
    check_format(version, repr(path))


def _read_model(document: dict[str, Any], file: Any) -> BaseEstimator:
    shapes = {name: file.get_slice(name).get_shape() for name in file.offset_keys()}
    if sum(map(math.prod, shapes.values())) != document["size"] or any(
        0 in shape and max(shape) > _LONGEST_EMPTY_AXIS for shape in shapes.values()
    ):
        raise ValueError("its arrays are not of the size that it states")
    arrays = {name: file.get_tensor(name) for name in shapes}
    if _checksum(document, arrays) != document["sha256"]:
        raise ValueError("its checksum shows that it was altered")
    find_class = class_of if document["format"] == FORMAT_VERSION else old_class
    model = Reader(arrays, document["format"], find_class).read(document["model"])
    if not isinstance(model, BaseEstimator):
        raise ValueError("it holds no estimator")
    # An unfitted model gets no empty `metadata_`, since scikit-learn would then take it as fitted.
    if "metadata" in document or any(
        name.endswith("_") or name == "_model" for name in vars(model)
    ):
        model.metadata_ = dict(document.get("metadata", {}))
    return model


@contextlib.contextmanager
def _faults_of(path: str) -> Iterator[None]:
    """Turn any error that a file's content causes into a ValueError."""
    try:
        yield
    except ImportError:
        raise
    except Exception as error:
        reason = str(error) if type(error) is ValueError else f"{type(error).__name__}: {error}"
        raise ValueError(
            f"{path!r} is damaged, or was not written by consensio.save ({reason:.300}). Copy or "
            "save the model again. A pickle must be opened by the tool that wrote it."
        ) from error
