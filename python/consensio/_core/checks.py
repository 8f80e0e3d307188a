"""Checks of parameters and of optional extras, and the progress bar that `verbose` asks for."""

import contextlib
import math
import numbers
from collections.abc import Collection, Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np
from sklearn.utils import check_random_state

#: What scikit-learn takes as `random_state`.
Seed: TypeAlias = int | np.random.RandomState | None


def check_choice(name: str, value: object, options: Collection[str | None]) -> None:
    if not (isinstance(value, str | None) and value in options):
        raise ValueError(f"{name}={value!r} is unknown. Use one of {list(options)}.")


def check_flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def check_count(name: str, value: object, low: int = 1, high: int = 2**31 - 1) -> int:
    """A whole number from `low` to `high`."""
    if isinstance(value, bool) or not (
        isinstance(value, numbers.Integral) and low <= int(value) <= high
    ):
        raise ValueError(f"{name} must be a whole number from {low} to {high}, not {value!r}.")
    return int(value)


def check_number(
    name: str, value: Any, low: float = 0.0, high: float = math.inf, *, above: bool = False
) -> float:
    """A finite number from `low` (or `above` it) to `high`."""
    finite = isinstance(value, numbers.Real) and math.isfinite(value)
    if not (finite and (low < value if above else low <= value) and value <= high):
        start = f"above {low:g}" if above else f"of at least {low:g}"
        end = f" and at most {high:g}" if high < math.inf else ""
        raise ValueError(f"{name} must be a finite number {start}{end}, not {value!r}.")
    return float(value)


def check_fraction(name: str, value: object) -> float:
    """A number above 0 and below 1."""
    if not (isinstance(value, numbers.Real) and 0 < float(value) < 1):
        raise ValueError(f"{name} must be above 0 and below 1, such as 0.9 for 90%, not {value!r}.")
    return float(value)


def draw_seed(random_state: Seed) -> int:
    return int(check_random_state(random_state).randint(2**31 - 1))


@contextlib.contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap an optional import, so that a missing package gives a message on how to install it."""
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
