"""Formats 1 and 2 named classes by their modules. Those names are resolved here.

An estimator's name resolves to the present class, whose state is then migrated. Any other name
resolves to a `Record`, which holds the saved fields until the estimator around it is migrated.
"""

import importlib.abc
import re
import types
from importlib.machinery import ModuleSpec
from typing import Any

from consensio._core.estimator import class_of

_ESTIMATORS = {
    "_table._encoder": "format_2.TableEncoder",
    "_table._encoding": "format_2.TableEncoder format_2.TableEncoder=Encoded",
    "cluster._divergence": "Divergence",
    "cluster._domain": "DomainScaler",
    "cluster._kmeans": "BregmanKMeans",
    "cluster._mixture": "BregmanMixture",
    "combiners._anchored": "combiners.AnchoredStack",
    "combiners._blend._combiner": "combiners.Blend",
    "combiners._ewa": "combiners.Ewa",
    "combiners._factor._cf_ensemble": "combiners.CFEnsemble",
    "combiners._factor._factor_pool": "combiners.FactorPool",
    "combiners._factor._learned_confidence": "combiners.LearnedConfidence",
    "combiners._fixed": "combiners.Mean combiners.Vote",
    "combiners._kernel._cobra": "combiners.Cobra",
    "combiners._kernel._local_stack": "combiners.LocalStack",
    "combiners._kernel._mixcobra": "combiners.MixCobra",
    "combiners._linear": "combiners.LogPool combiners.WeightedMean",
    "combiners._loss_stack": "combiners.LossStack",
    "combiners._stacking": "combiners.Stacking",
    "consensus._estimators": "ConsensusClassifier ConsensusRegressor",
    "consensus._pool": "format_1.PoolClassifier format_1.PoolRegressor",
    "dask._boost": "dask.KFCBoostClassifier dask.KFCBoostRegressor",
    "dask._cobra": "dask.Cobra",
    "dask._factorization": "dask.FactorPool dask.WeightedALS",
    "dask._kfc": "dask.KFCRegressor",
    "dask._kmeans": "dask.BregmanKMeans",
    "distillation._classifier": "DistilledClassifier",
    "distillation._softmax": "SoftmaxStudent",
    "experts._boosting": "experts.BoostingClassifier experts.BoostingRegressor",
    "experts._forest": "experts.ForestClassifier experts.ForestRegressor",
    "experts._linear": "experts.LinearClassifier experts.LinearRegressor",
    "experts._neighbors": "experts.NeighborsClassifier experts.NeighborsRegressor",
    "factorization._weighted_als": "WeightedALS",
    "io._legacy._encoder": "format_2.TableEncoder",
    "io._legacy._pool": "format_1.PoolClassifier format_1.PoolRegressor",
    "kfc._boost": "KFCBoostClassifier KFCBoostRegressor",
    "kfc._kernel": "KFCKernelClassifier KFCKernelRegressor",
    "kfc._kfc": "KFCClassifier KFCRegressor",
    "neural._combiner": "neural.NeuralCFEnsemble",
}
_RECORDS = {
    "_core._splitters": "SavedSplitter",
    "_ensemble._experts": "FittedExpert",
    "_ensemble._summary": "Summary",
    "_explain._examples": "Examples",
    "_explain._rows": "ColumnType EncodedRows RawRows",
    "_intervals._quantiles": "Quantiles",
    "_intervals._scale": "ErrorScale PredictionTerms",
    "_intervals._shapes": "Shapes",
    "_intervals._support": "Support",
    "_loss._likelihoods": "LogLoss SquaredError Tweedie",
    "_loss._robust": "AbsoluteError Huber Pinball",
    "_table._categories": "Indicators Levels",
    "_table._kinds": "Reading",
    "_table._numbers": "Dates Numbers",
    "_table._scaling": "Scaling TargetScale",
    "_table._statistics": "Statistics",
    "_table._text": "TextLength TextScore",
    "combiners._kernel._corrections": "StackBase",
    "combiners._kernel._stacks": "LinearStack LogStack",
    "experts._neighbors": "_Reference",
    "experts._task": "Output",
    "experts._trees": "Trees",
    "io._legacy._intervals": "SymmetricIntervals _Axes",
    "kfc._built_in": "LinearModels",
    "kfc._kernel_calibration": "Calibration",
    "kfc._kernel_cells": "Cells KernelModel",
    "kfc._kernel_metric": "Inputs Metric",
    "kfc._own_models": "OwnFit OwnModels",
    "kfc._rounds": "Rounds Stages",
    "kfc._views": "Clustering View",
}


class Record(types.SimpleNamespace):
    """The fields of a dataclass of an earlier format. Its class has that dataclass's name."""


RECORDS: dict[str, Any] = {
    name: type(name, (Record,), {}) for names in _RECORDS.values() for name in names.split()
}


def old_class(path: str) -> type:
    module, _, name = path.removeprefix("consensio.").rpartition(".")
    if name in _RECORDS.get(module, "").split():
        return RECORDS[name]
    for entry in _ESTIMATORS.get(module, "").split():
        if re.split("[.=]", entry)[-1] == name:
            return class_of(entry.partition("=")[0])
    raise ValueError(f"it names the class {path!r:.100}, which is not one of consensio's")


class _OldModule(types.ModuleType):
    """What pickle and skops find where a module once was."""

    def __getattr__(self, name: str) -> type:
        try:
            return old_class(f"{self.__name__}.{name}")
        except ValueError:
            raise AttributeError(name) from None


class _OldModules(importlib.abc.Loader):
    def create_module(self, spec: ModuleSpec) -> types.ModuleType:
        return _OldModule(spec.name)

    def exec_module(self, module: types.ModuleType) -> None:
        importlib.import_module("consensio._public")


def old_module(name: str) -> ModuleSpec | None:
    """A stand-in for an old module or package. Python imports a module's parents first."""
    known = (f"consensio.{module}." for module in _ESTIMATORS.keys() | _RECORDS.keys())
    if any(module.startswith(f"{name}.") for module in known):
        return ModuleSpec(name, _OldModules(), is_package=True)
    return None
