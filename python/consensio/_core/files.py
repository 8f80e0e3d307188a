"""Writing a file so that it appears whole or not at all, and keeps its permissions."""

import contextlib
import errno
import os
import stat
import uuid
from collections.abc import Iterator
from functools import partial
from pathlib import Path

# The extended attribute in which Linux keeps a file's access control list.
_ACL = "system.posix_acl_access"


def regular_file_status(path: str) -> os.stat_result:
    """The status of a regular file. Any other kind of file is refused.

    Opening a FIFO would wait for its other end, and a rename would destroy a FIFO or a device.
    """
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        code, kind = errno.EINVAL, "a FIFO, a device or a socket"
        if stat.S_ISDIR(status.st_mode):
            code, kind = errno.EISDIR, "a directory"
        raise OSError(code, f"The path is {kind}. Give the path of a regular file", path)
    return status


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary file, which replaces `path` unless an exception is raised."""
    try:
        old = regular_file_status(path := os.fspath(path))
    except FileNotFoundError:
        old = None
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    # The temporary file stays private until it gets the old file's permissions, because anyone who
    # opened it earlier would keep their access.
    opener = partial(os.open, mode=0o600 if old else 0o666)
    try:
        with open(draft, "xb", opener=opener) as file:
            yield draft
            if old:
                _copy_access(target, old, file.fileno())
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        if error.filename in (None, draft, str(draft)):
            error.filename, error.filename2 = path, None
        raise
    finally:
        draft.unlink(missing_ok=True)


def _copy_access(source: Path, status: os.stat_result, draft: int) -> None:
    """Copy the old file's group, attributes, permissions and owner to the draft.

    The group is set before the permissions, so that they never apply to another group.
    """
    attributes, created = _attribute_names(source), os.fstat(draft)
    if created.st_gid != status.st_gid:
        try:
            os.fchown(draft, -1, status.st_gid)
        except OSError as error:
            # Losing the group is harmless only if it has the same rights as everyone else.
            if _ACL in attributes or (status.st_mode >> 3) & 0o7 != status.st_mode & 0o7:
                raise PermissionError(
                    errno.EPERM,
                    f"Cannot keep the file's group, {status.st_gid}, so saving would change who "
                    "may use it. Save as a member of that group, or remove the file first",
                ) from error
    for name in attributes:
        # Only these are copied, since others, such as a signature, may describe the old content.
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
    """The file's extended attributes. Python reads them only on Linux, on some file systems."""
    try:
        return os.listxattr(file) if hasattr(os, "listxattr") else []
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        return []
