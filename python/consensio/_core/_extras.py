"""Optional dependencies."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Around an optional import: if it is missing, say how to install it."""
    try:
        yield
    except ImportError as error:
        raise ImportError(
            f"This part of consensio needs its optional extra, consensio[{extra}] ({error}). "
            f'Run `pip install ".[{extra}]"` in a checkout of consensio.'
        ) from error
