"""Progress bars."""

from collections.abc import Iterable
from typing import Any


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
