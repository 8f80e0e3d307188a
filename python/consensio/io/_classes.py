"""The only classes that a model file may name."""

import importlib

#: Estimators, and the dataclasses of their fitted state, by their modules within the package.
_LISTED = {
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
    "_table._containers": "Header",
    "_table._date_format": "DateFormat",
    "_table._duration_format": "DurationFormat",
    "_table._encoding": "Encoded TableEncoder",
    "_table._kinds": "Reading",
    "_table._lists": "Tags Vectors",
    "_table._markers": "Markers Units",
    "_table._number_format": "NumberFormat",
    "_table._numbers": "Dates Numbers",
    "_table._order": "Order",
    "_table._scaling": "Scaling TargetScale",
    "_table._statistics": "Statistics",
    "_table._text": "TextLength TextScore",
    "_table._unknown_levels": "UnknownLevels",
    "cluster._divergence": "Divergence",
    "cluster._domain": "DomainScaler",
    "cluster._kmeans": "BregmanKMeans",
    "cluster._mixture": "BregmanMixture",
    "combiners._anchored": "AnchoredStack",
    "combiners._blend._combiner": "Blend",
    "combiners._ewa": "Ewa",
    "combiners._factor._cf_ensemble": "CFEnsemble",
    "combiners._factor._factor_pool": "FactorPool",
    "combiners._factor._learned_confidence": "LearnedConfidence",
    "combiners._fixed": "Mean Vote",
    "combiners._kernel._cobra": "Cobra",
    "combiners._kernel._corrections": "StackBase",
    "combiners._kernel._local_stack": "LocalStack",
    "combiners._kernel._mixcobra": "MixCobra",
    "combiners._kernel._stacks": "LinearStack LogStack",
    "combiners._linear": "LogPool WeightedMean",
    "combiners._loss_stack": "LossStack",
    "combiners._stacking": "Stacking",
    "consensus._estimators": "ConsensusClassifier ConsensusRegressor",
    "dask._boost": "KFCBoostClassifier KFCBoostRegressor",
    "dask._cobra": "Cobra",
    "dask._factorization": "FactorPool WeightedALS",
    "dask._kfc": "KFCRegressor",
    "dask._kmeans": "BregmanKMeans",
    "distillation._classifier": "DistilledClassifier",
    "distillation._softmax": "SoftmaxStudent",
    "experts._boosting": "BoostingClassifier BoostingRegressor",
    "experts._forest": "ForestClassifier ForestRegressor",
    "experts._linear": "LinearClassifier LinearRegressor",
    "experts._neighbors": "NeighborsClassifier NeighborsRegressor _Reference",
    "experts._task": "Output",
    "experts._trees": "Trees",
    "factorization._weighted_als": "WeightedALS",
    "io._legacy._encoder": "TableEncoder",
    "io._legacy._formats": "ListedDateFormat ListedNumberFormat",
    "io._legacy._intervals": "SymmetricIntervals _Axes",
    "io._legacy._pool": "PoolClassifier PoolRegressor",
    "kfc._boost": "KFCBoostClassifier KFCBoostRegressor",
    "kfc._built_in": "LinearModels",
    "kfc._kernel": "KFCKernelClassifier KFCKernelRegressor",
    "kfc._kernel_calibration": "Calibration",
    "kfc._kernel_cells": "Cells KernelModel",
    "kfc._kernel_metric": "Inputs Metric",
    "kfc._kfc": "KFCClassifier KFCRegressor",
    "kfc._own_models": "OwnFit OwnModels",
    "kfc._rounds": "Rounds Stages",
    "kfc._views": "Clustering View",
    "neural._combiner": "NeuralCFEnsemble",
}
CLASSES = frozenset(
    f"consensio.{module}.{name}" for module, names in _LISTED.items() for name in names.split()
)

#: Dataclasses whose fields were others in format 2. The upgrade of their encoder replaces them.
CHANGED_SINCE_FORMAT_2 = frozenset(
    f"consensio._table.{name}" for name in ("_kinds.Reading", "_numbers.Dates", "_numbers.Numbers")
)


def name_of(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def class_named(name: str) -> type:
    if name not in CLASSES:
        raise ValueError(f"it names the class {name!r:.100}, which is not one of consensio's")
    module, _, attribute = name.rpartition(".")
    # Imported only now, since the Dask estimators need an optional extra.
    return getattr(importlib.import_module(module), attribute)
