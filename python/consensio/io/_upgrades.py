"""Bringing the state of a model saved in an older format up to the current one."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from consensio._core import Estimator
from consensio._ensemble import Ensemble, FittedExpert, Summary, TableRegressor
from consensio._table import Dates, Header, Numbers, Scaling, TableEncoder, TargetScale, marker_key
from consensio.combiners import LinearStack, LocalStack, LogStack, StackBase
from consensio.consensus import ConsensusClassifier, ConsensusRegressor
from consensio.io._legacy import ListedDateFormat, ListedNumberFormat, SymmetricIntervals, pool
from consensio.kfc import (
    Clustering,
    KFCBoostClassifier,
    KFCBoostRegressor,
    KFCClassifier,
    KFCRegressor,
    LinearModels,
    OwnFit,
    OwnModels,
    Rounds,
    Stages,
    View,
)

#: An estimator's attributes by name, as they were saved.
State = dict[str, Any]


def _scales(state: State, scaling: str = "scaling", target: str = "target") -> None:
    """Format 1 held these dataclasses as dicts with the same keys."""
    for name, kind in (scaling, Scaling), (target, TargetScale):
        if name in state:
            state[name] = kind(**state[name])


def _pool_expert(state: State) -> None:
    _scales(state, "_scaling", "_target")


def _kfc(state: State) -> None:
    model = dict(state["_model"])
    _scales(model)
    views = [View(**view) for view in model["views"]]
    shared = {name: model[name] for name in ("scaling", "relevance", "domain", "divergences")}
    start = Clustering(**shared, views=views), model["include_global"]
    if model["built_in"]:
        names = "n_classes", "target", "features", "inputs", "usual_weight"
        state["_model"] = LinearModels(
            *start, **{n: model.get(n) for n in names} | model["fits"][0]
        )
    else:
        fits = tuple(OwnFit(fit["local"], fit["global"]) for fit in model["fits"])
        state["_model"] = OwnModels(*start, model["classes"], fits)


def _kfc_boost(state: State) -> None:
    rounds = state["_rounds"]
    _scales(rounds)
    _scales(state, target="_target")
    rounds["stages"]["discriminants"] = rounds["stages"].pop("cuts")
    state["_rounds"] = Rounds(**rounds | {"stages": Stages(**rounds["stages"])})
    state["_log_link"] = False


def _local_stack(state: State) -> None:
    """Every class had one floor, and there was no calibration."""
    old = state.pop("_stack")
    if "mixing" in old:
        floor = np.full(len(old["intercept"]), 0.005)
        stack = LogStack(old["weights"], old["intercept"], floor, old["mixing"])
        state["_base"] = StackBase(stack, old["experts"])
    else:
        linear = LinearStack(old["weights"], old["center"], old["unit"], old["bias"])
        state["_base"] = StackBase(linear, old["experts"], old["features"])


def _consensus(state: State) -> None:
    """The default pool read the encoder's output, and any other experts X as it came."""
    encoder, state["_experts"], state["_default_pool"] = state["_encoder"], [], False
    state["_frame_library"] = None
    for name, expert in state.pop("_panel").items():
        models = expert["models"]
        if encoder is not None:
            models = [Pipeline([("table", encoder), ("model", model)]) for model in models]
        state["_experts"].append(FittedExpert(name, models, expert["classes"], shares_table=False))


def _ensemble(state: State) -> None:
    """Times and the cross-fitted loss were not recorded, and intervals used every expert."""
    n_experts = len(state["expert_names_"])
    state["_summary"] = Summary(state.pop("_losses"), np.full(n_experts, np.nan))
    state["_voters"], state["held_out_loss_"] = np.arange(n_experts), np.nan
    state["_encoder"] = state.pop("_interval_encoder", state["_encoder"])


def _intervals(state: State) -> None:
    saved = state.get("_intervals")
    state["_intervals"] = SymmetricIntervals.of(saved) if saved else None


#: Each step edits the fitted state of its classes and of any subclass. They run in this order.
_FROM_FORMAT_1: dict[type | tuple[type, ...], Callable[[State], None]] = {
    (pool.PoolRegressor, pool.PoolClassifier): _pool_expert,
    (KFCRegressor, KFCClassifier): _kfc,
    (KFCBoostRegressor, KFCBoostClassifier): _kfc_boost,
    LocalStack: _local_stack,
    (ConsensusRegressor, ConsensusClassifier): _consensus,
    Ensemble: _ensemble,
    TableRegressor: _intervals,
}


def _encoder(state: State) -> None:
    """Columns are read as they were then: by the listed formats, and with no level respelled."""
    readings = state.pop("_readings", [])
    state["_kinds"], state["_notes"] = [r.kind for r in readings], [r.note for r in readings]
    names = state.setdefault("_names", list(range(state["n_features_in_"])))
    # An array's positions were not told from labels that count from 0.
    state["_labelled"], state["_respelled"] = names != list(range(len(names))), []
    if "_blocks" in state:
        state["_blocks"] = [_block(block) for block in state["_blocks"]]
        state["needed"] = {one: names[one] for block in state["_blocks"] for one in block.sources}
        state["_levels"] = {s: one for s, one in state["_levels"].items() if s in state["needed"]}


def _block(block: Any) -> object:
    if not hasattr(block, "known_strays"):
        return block
    shared = block.sources, block.fills, block.flags_gaps, list(map(marker_key, block.known_strays))
    if hasattr(block, "origin"):
        return Dates(*shared, ListedDateFormat(block.date_format), block.origin, block.parts)
    return Numbers(*shared, ListedNumberFormat(block.decimal_mark, block.sort))


def _header(state: State) -> None:
    """Its experts were given only the columns of `fit`, in their order."""
    encoder, labels = state["_encoder"], state.get("feature_names_in_")
    if encoder is not None:
        labels = encoder.labels
    state["_header"] = None if labels is None else Header(list(labels), [])


_FROM_FORMAT_2: dict[type | tuple[type, ...], Callable[[State], None]] = {
    TableEncoder: _encoder,
    Ensemble: _header,
}
#: The steps from each format to the next, starting from format 1.
_UPGRADES = [_FROM_FORMAT_1, _FROM_FORMAT_2]


def upgrade(estimator: Estimator, state: State, version: int) -> None:
    """Edit an older state in place. The estimators inside it are upgraded already."""
    for name, parameter in inspect.signature(type(estimator)).parameters.items():
        if parameter.default is not parameter.empty:
            state.setdefault(name, parameter.default)
    fitted = any(name.endswith("_") for name in state)
    for steps in _UPGRADES[version - 1 :] if fitted else ():
        for kind, step in steps.items():
            if isinstance(estimator, kind):
                step(state)
