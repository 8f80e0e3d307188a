"""What is imported only on demand: the optional extras, and the progress bar."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any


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


def progress(
    steps: Iterable[Any] | None, *, verbose: bool, label: str, total: int | None = None
) -> Any:
    """A tqdm bar for terminals and notebooks, which is silent unless `verbose`."""
    # Importing the notebook-aware bar can warn, which a silent fit must not do.
    if verbose:
        from tqdm.auto import tqdm
    else:
        from tqdm import tqdm
    return tqdm(steps, desc=label, total=total, disable=not verbose)
