"""Accurate predictions from a raw table, by combining models.

scikit-learn takes a second to import, for which the command line's help must not wait. So the
names here are imported when the first is asked for.
"""

import importlib
import sys
from typing import TYPE_CHECKING

from consensio._consensio_native import __version__
from consensio._core import threads as _threads  # A thread limit that is set next must find it.

if TYPE_CHECKING:
    from consensio._public import *  # noqa: F403

__all__ = [
    "BregmanKMeans",
    "BregmanMixture",
    "ConsensusClassifier",
    "ConsensusRegressor",
    "DistilledClassifier",
    "Divergence",
    "DomainScaler",
    "KFCBoostClassifier",
    "KFCBoostRegressor",
    "KFCClassifier",
    "KFCKernelClassifier",
    "KFCKernelRegressor",
    "KFCRegressor",
    "TableWarning",
    "WeightedALS",
    "__version__",
    "combiners",
    "default_experts",
    "io",
    "load",
    "pairwise_divergences",
    "report",
    "save",
    "to_onnx",
]


def __getattr__(name: str) -> object:
    if name not in (*__all__, "_restore"):
        raise AttributeError(f"module 'consensio' has no attribute {name!r}")
    globals()[name] = found = getattr(importlib.import_module("consensio._public"), name)
    return found


def __dir__() -> list[str]:
    return [*globals(), *__all__]


class _Migrations:
    """Old pickles name modules that have gone. The migrations find them, once imported."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> object:
        if not name.startswith("consensio."):
            return None
        return importlib.import_module("consensio.io.migrations.old_classes").old_module(name)


sys.meta_path.append(_Migrations)  # type: ignore[arg-type]
