"""Model files: arrays and JSON in the safetensors format, with no code."""

import contextlib
import errno
import hashlib
import json
import math
import os
import stat
import uuid
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import safetensors.numpy
from safetensors import safe_open
from sklearn.base import BaseEstimator

from consensio._consensio_native import __version__
from consensio._core.estimator import FORMAT_VERSION, check_format, class_of, is_built_in
from consensio.io.document import Arrays, Reader, Writer
from consensio.io.migrations.old_classes import old_class

_KEY = "consensio"
# An empty array takes no bytes, however long its other axes.
_LONGEST_EMPTY_AXIS = 2**24
# The extended attribute in which Linux keeps a file's access control list.
_ACL = "system.posix_acl_access"


def save(model: BaseEstimator, path: str | os.PathLike[str]) -> None:
    """Write a model to one safetensors file, which `load` opens without running any code.

    The file appears whole or not at all. If saving fails, an earlier file stays as it was.
    Saving over a file keeps its group and permissions, and its owner if the system allows that.

    Parameters
    ----------
    model : estimator or combiner of consensio
    path : str or path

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
    writer = Writer()
    written = writer.write(model, type(model).__name__)
    _replace(os.fspath(path), pack(written, writer.arrays))


def pack(model: object, arrays: Arrays) -> bytes:
    """The bytes of a file that holds what a `Writer` gave."""
    document = {
        "format": FORMAT_VERSION,
        "release": __version__,
        "size": sum(array.size for array in arrays.values()),
        "model": model,
    }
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
    covered = [document[key] for key in ("format", "release", "model")]
    digest = hashlib.sha256(_as_json(covered).encode())
    for name, array in sorted(arrays.items()):
        digest.update(_as_json([name, array.dtype.str, array.shape]).encode())
        digest.update(array.reshape(-1).data)
    return digest.hexdigest()


def _regular_file_status(path: str) -> os.stat_result:
    """Opening a FIFO waits for its other end, and a rename would destroy it, or a device."""
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        code, kind = errno.EINVAL, "a FIFO, a device or a socket"
        if stat.S_ISDIR(status.st_mode):
            code, kind = errno.EISDIR, "a directory"
        raise OSError(code, f"The path is {kind}. Give the path of a regular file", path)
    return status


def _replace(path: str, content: bytes) -> None:
    try:
        old = _regular_file_status(path)
    except FileNotFoundError:
        old = None
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    # Permissions are checked on opening, so a draft starts unreadable if it is to copy them.
    opener = partial(os.open, mode=0o200 if old else 0o666)
    try:
        with open(draft, "xb", opener=opener) as file:
            if old:
                _copy_access(target, old, file.fileno())
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        error.filename, error.filename2 = path, None
        raise
    finally:
        draft.unlink(missing_ok=True)


def _copy_access(source: Path, status: os.stat_result, draft: int) -> None:
    """The group comes before the permissions, which must never apply to another group."""
    attributes, created = _attribute_names(source), os.fstat(draft)
    if created.st_gid != status.st_gid:
        try:
            os.fchown(draft, -1, status.st_gid)
        except OSError as error:
            # A group with the same rights as everyone else can change without effect.
            if _ACL in attributes or (status.st_mode >> 3) & 0o7 != status.st_mode & 0o7:
                raise PermissionError(
                    errno.EPERM,
                    f"Cannot keep the file's group, {status.st_gid}, so saving would change who "
                    "may use it. Save as a member of that group, or remove the file first",
                ) from error
    for name in attributes:
        # Other attributes, such as a signature, may describe the old content.
        if name.startswith(("user.", "security.selinux")):
            with contextlib.suppress(OSError):
                os.setxattr(draft, name, os.getxattr(source, name))
    if _ACL in attributes:
        os.setxattr(draft, _ACL, os.getxattr(source, _ACL))
    elif _ACL in _attribute_names(draft):
        # The draft inherited the directory's default list, which the old file did not have.
        os.removexattr(draft, _ACL)
    os.fchmod(draft, stat.S_IMODE(status.st_mode))
    if created.st_uid != status.st_uid:
        # Only a privileged process may give a file away.
        with contextlib.suppress(OSError):
            os.fchown(draft, status.st_uid, -1)


def _attribute_names(file: Path | int) -> list[str]:
    """Python reads extended attributes only on Linux, and not every file system has them."""
    try:
        return os.listxattr(file) if hasattr(os, "listxattr") else []
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        return []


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
    _regular_file_status(path)
    # A path that cannot be opened is an OSError, as everywhere.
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
    return model


@contextlib.contextmanager
def _faults_of(path: str) -> Iterator[None]:
    """Whatever a file's content makes go wrong is a ValueError."""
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
