"""From the state of an estimator in format 1 to that in format 2."""

import types
from collections.abc import Callable

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from consensio._estimators.consensus import ConsensusClassifier, ConsensusRegressor
from consensio._estimators.kfc import BaseKFC, BaseKFCBoost
from consensio._estimators.tasks import TableRegressor
from consensio._model.local_stack import StackBase
from consensio._model.stacks import LogStack, Stack
from consensio.combiners.local_stack import LocalStack
from consensio.io.migrations.format_2 import State, from_format_2
from consensio.io.migrations.old_classes import RECORDS
from consensio.io.migrations.old_models import PoolClassifier, PoolRegressor, SymmetricIntervals

_old = types.SimpleNamespace(**RECORDS)


def from_format_1(estimator: BaseEstimator, state: State) -> State:
    """Migrate one estimator's state. The estimators inside it have been migrated already."""
    if any(name.endswith("_") for name in state):
        for kind, step in _STEPS.items():
            if isinstance(estimator, kind):
                step(state)
    return from_format_2(estimator, state)


def _scales(state: State, scaling: str = "scaling", target: str = "target") -> None:
    """Format 1 held these dataclasses as dicts with the same keys."""
    for name, kind in (scaling, _old.Scaling), (target, _old.TargetScale):
        if name in state:
            state[name] = kind(**state[name])


def _pool_expert(state: State) -> None:
    _scales(state, "_scaling", "_target")


def _kfc(state: State) -> None:
    model = dict(state["_model"])
    _scales(model)
    views = [_old.View(**view) for view in model["views"]]
    shared = {name: model[name] for name in ("scaling", "relevance", "domain", "divergences")}
    start = {
        "clustering": _old.Clustering(**shared, views=views),
        "include_global": model["include_global"],
    }
    if model["built_in"]:
        names = "n_classes", "target", "features", "inputs", "usual_weight"
        state["_model"] = _old.LinearModels(
            **start, **{n: model.get(n) for n in names} | model["fits"][0]
        )
    else:
        fits = tuple(
            _old.OwnFit(local=fit["local"], overall=fit["global"]) for fit in model["fits"]
        )
        state["_model"] = _old.OwnModels(**start, classes=model["classes"], fits=fits)


def _kfc_boost(state: State) -> None:
    rounds = state["_rounds"]
    _scales(rounds)
    _scales(state, target="_target")
    rounds["stages"]["discriminants"] = rounds["stages"].pop("cuts")
    state["_rounds"] = _old.Rounds(**rounds | {"stages": _old.Stages(**rounds["stages"])})
    state["_log_link"] = False


def _local_stack(state: State) -> None:
    """Migrate a LocalStack. In format 1, all classes had one floor and there was no calibration."""
    old = state.pop("_stack")
    if "mixing" in old:
        floor = np.full(len(old["intercept"]), 0.005)
        stack = LogStack(old["weights"], old["intercept"], floor, old["mixing"])
        state["_base"] = StackBase(stack, old["experts"])
    else:
        linear = Stack(old["weights"], old["center"], old["bias"])
        state["_base"] = StackBase(linear, old["experts"], old["features"], old["unit"])


def _consensus(state: State) -> None:
    """Migrate the experts. In format 1, default ones read encoded columns and others read raw X."""
    encoder, state["_experts"] = state["_encoder"], []
    for name, expert in state.pop("_panel").items():
        models = expert["models"]
        if encoder is not None:
            models = [Pipeline([("table", encoder), ("model", model)]) for model in models]
        state["_experts"].append(
            _old.FittedExpert(
                name=name, models=models, classes=expert["classes"], shares_table=False
            )
        )


def _ensemble(state: State) -> None:
    """Migrate an ensemble. Format 1 kept no times or out-of-fold loss, and used every expert."""
    n_experts = len(state["expert_names_"])
    state["_summary"] = _old.Summary(losses=state.pop("_losses"), seconds=None)
    state["_voters"], state["held_out_loss_"] = np.arange(n_experts), np.nan
    state["_encoder"] = state.pop("_interval_encoder", state["_encoder"])


def _intervals(state: State) -> None:
    saved = state.get("_intervals")
    state["_intervals"] = SymmetricIntervals.of(saved) if saved else None


#: Each step edits the fitted state of its classes and of any subclass. They run in this order.
_STEPS: dict[type | tuple[type, ...], Callable[[State], None]] = {
    (PoolRegressor, PoolClassifier): _pool_expert,
    BaseKFC: _kfc,
    BaseKFCBoost: _kfc_boost,
    LocalStack: _local_stack,
    (ConsensusRegressor, ConsensusClassifier): _consensus,
    (BaseKFC, ConsensusRegressor, ConsensusClassifier): _ensemble,
    TableRegressor: _intervals,
}
