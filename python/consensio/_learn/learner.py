"""The base class of the learners, their results, and helpers for fitting any estimator.

A learner holds an estimator's parameters, and fits a predictor with out-of-fold predictions. The
helpers read monotonic constraints, choose an expert's class labels, and fit a clone of it.
"""

import dataclasses
import numbers
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator

from consensio._core.checks import Seed
from consensio._core.delegation import fit_arguments
from consensio._core.folds import is_fold_count
from consensio._data.budget import Budget, Pace, Paces
from consensio._data.dataset import ClassWeight, Dataset
from consensio._data.encoding import Kinds
from consensio._data.kinds import DROP, TAGS
from consensio._data.validation import Validation
from consensio._model.model import Model, Summary
from consensio._model.predictor import Predictor
from consensio._model.quantiles import Predicted, Quantiles
from consensio._objective.losses import regression_loss

AUTO = "auto"
Constraints = Mapping[Hashable, int] | ArrayLike | None


@dataclass(frozen=True)
class Learned:
    predictor: Predictor
    #: Each row's prediction by a model that saw neither it nor its group, or NaN if it has none.
    #: For a large table, the rows of `dataset.table.sample` are enough.
    out_of_fold: np.ndarray


@dataclass(frozen=True)
class Combined(Learned):
    """The final predictor, after any combiner, with the held-out predictions for its intervals."""

    #: The rows that have a prediction in `judged`.
    dataset: Dataset
    validation: Validation
    judged: Predicted
    summary: Summary | None = None

    def model(self, intervals: Quantiles | None) -> Model:
        rows = self.dataset
        return Model(
            rows.table.encoder, rows.header, self.predictor, rows.classes, intervals, self.summary
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class Learner(ABC):
    """A learning algorithm. A subclass adds its parameters as fields, and implements `fit`.

    The fields here are those that any table model may have.
    """

    #: The fit's time relative to other learners'. An ensemble shares a time limit in proportion.
    cost: ClassVar[float] = 1.0
    #: The number of folds that `cv=None` means.
    n_folds: ClassVar[int] = 5

    columns: Kinds | None = None
    time: Hashable = AUTO
    subject: Hashable = AUTO
    cv: object = None
    time_limit: float | None = None
    loss: str = "squared_error"
    quantile: float = 0.5
    power: float = 1.5
    class_weight: ClassWeight = None
    decision: object = None
    monotonic_cst: Constraints = None
    random_state: Seed = None
    verbose: bool = False
    #: Whether it is one expert of an ensemble. Its own intervals then matter little.
    in_ensemble: bool = False
    #: How many times a learner that depends on chance repeats its fit. It merges the results.
    effort: int = 1

    @classmethod
    def of(cls, estimator: BaseEstimator, **others: Any) -> Self:
        """Make a learner from the estimator's parameters, which `others` add to or override."""
        names = {field.name for field in dataclasses.fields(cls)}
        return cls(**{name: one for name, one in vars(estimator).items() if name in names} | others)

    @abstractmethod
    def fit(self, dataset: Dataset, validation: Validation, budget: Budget) -> Learned:
        """Learn from `dataset.table`, hold rows out by `validation`, and keep to the `budget`."""

    def combine(self, learned: Learned, dataset: Dataset, validation: Validation) -> Combined:
        """An ensemble fits its combiner here. A single model has nothing to combine."""
        judged = Predicted(learned.out_of_fold, None, dataset.table.values)
        if (objective := dataset.objective).is_robust and not objective.has_corner:
            scaled = objective.scaled_to_best(
                judged.prediction[:, None], dataset.y, dataset.unit_weights
            )
            dataset = replace(dataset, objective=scaled)
        return Combined(learned.predictor, learned.out_of_fold, dataset, validation, judged)

    def configure(self, dataset: Dataset) -> Dataset:
        """Apply `class_weight` or `loss` to the dataset.

        The defaults change nothing, so an expert keeps its ensemble's class weights and loss.
        """
        if self.class_weight is not None:
            return dataset.with_class_weight(self.class_weight)
        if isinstance(self.loss, str) and self.loss == "squared_error":
            return dataset
        return dataset.with_objective(regression_loss(self.loss, self.quantile, self.power))

    def validate(self, dataset: Dataset, validation: Validation) -> Validation:
        """Add the splits that `cv` specifies to the validation."""
        return validation.with_cv(self.n_folds if self.cv is None else self.cv, dataset.X)

    def check(self) -> None:
        """Refuse bad parameters and missing libraries, before any long work starts."""
        return None

    @property
    def can_share_table(self) -> bool:
        """Whether an ensemble may give this learner its own table and folds."""
        return self.columns is None and is_fold_count(self.cv) and not self.named_keys

    @property
    def named_keys(self) -> dict[str, Hashable]:
        """The parameters, out of `time` and `subject`, that name a column."""
        given = {"time": self.time, "subject": self.subject}
        return {name: one for name, one in given.items() if not (one is None or is_auto(one))}

    @property
    def is_automatic(self) -> bool:
        """Whether the user has left the splits and the models to us."""
        return is_fold_count(self.cv)

    @property
    def looks_up_duplicates(self) -> bool:
        return self.is_automatic and self.monotonic_cst is None

    @property
    def resembles_kfc_boost(self) -> bool:
        """Whether a quick KFCBoost may replace it in backtests, since both extrapolate flat."""
        return False

    @property
    def takes_curves(self) -> bool:
        """Whether the encoder may add a fitted, non-monotone curve of y on a numeric column."""
        return False

    @property
    def reads_table(self) -> bool:
        """Whether it learns from the encoded columns."""
        return True

    @property
    def passes_raw_rows(self) -> bool:
        """Whether it gives X as it came to an estimator of the user's."""
        return False

    @property
    def paces(self) -> Paces:
        """The throughputs that size the sample under a time limit. With a splitter, none apply."""
        return Paces(Pace.TEXT_CHARACTERS) if is_fold_count(self.cv) else Paces()

    @property
    def given_combiner(self) -> BaseEstimator | None:
        """An ensemble's unfitted combiner, or None for a single model."""
        return None

    def monotonic_signs(self, dataset: Dataset) -> np.ndarray | None:
        """`monotonic_cst` as -1, 0 or 1 for each input column; None if all are 0."""
        if self.monotonic_cst is None:
            return None
        encoder = dataset.table.encoder
        names, labels = ([], None) if encoder is None else (encoder.names, encoder.labels)
        signs = read_signs(self.monotonic_cst, len(names), labels or [])
        if signs.any() and (n_classes := dataset.objective.n_classes) > 2:
            raise ValueError(
                f"monotonic_cst is for regression or two classes, but y has {n_classes}."
            )
        return signs if signs.any() else None

    def encoded_signs(self, dataset: Dataset) -> np.ndarray | None:
        """`monotonic_signs` for each encoded column. Flags, as of missing values, are left free."""
        if (signs := self.monotonic_signs(dataset)) is None:
            return None
        encoder = dataset.table.encoder
        assert encoder is not None
        ordered = np.isin(encoder.roles, ["number", "missing", "mention"])
        ordered &= np.array(encoder.kinds)[encoder.sources[:, 0]] != TAGS
        for column in encoder.sources[~ordered].ravel():
            name, kind = encoder.column_names[column], encoder.kinds[column]
            if signs[column] and kind != DROP:
                raise ValueError(
                    f"monotonic_cst needs numbers, but column {name!r} was read as {kind}. Convert "
                    "it, or give its kind as 'number' in columns=."
                )
        return np.where(encoder.roles == "number", signs[encoder.sources[:, 0]], 0).astype(np.int8)


def is_auto(value: object) -> bool:
    return isinstance(value, str) and value == AUTO


def read_signs(given: Constraints, n_columns: int, names: list[Hashable]) -> np.ndarray:
    """Read monotonic constraints as -1, 0 or 1 for each column."""
    given = {} if given is None else given
    # A pandas Series is read by its labels, like a dict.
    if hasattr(given, "items"):
        pairs = given.items()
    elif np.shape(given) == (n_columns,):
        # A list goes by position alone, even where the labels are integers.
        pairs, names = enumerate(np.asarray(given).tolist()), []
    else:
        raise ValueError(
            f"monotonic_cst must be a dict, or list a value for all {n_columns} columns."
        )
    signs = np.zeros(n_columns, np.int8)
    for column, sign in pairs:
        position = names.index(column) if column in names else column
        if not (isinstance(position, numbers.Integral) and 0 <= int(position) < n_columns):
            raise ValueError(f"monotonic_cst names {column!r}, which is not a column of X.")
        if not (isinstance(sign, numbers.Real) and sign in (-1, 0, 1)):
            raise ValueError(f"monotonic_cst must be -1, 0 or 1, but is {sign!r} for {column!r}.")
        signs[int(position)] = float(sign)
    return signs


def classes_for(expert: BaseEstimator, dataset: Dataset) -> np.ndarray | None:
    """The class labels to train an expert on, or None for regression.

    They are numbers from 0, as some libraries demand, unless the expert's parameters or its fitted
    state already name the real labels.
    """
    if dataset.classes is None or isinstance(expert, FrozenEstimator):
        return dataset.classes
    parameters = expert.get_params() if hasattr(expert, "get_params") else {}
    names_labels = any(
        (isinstance(value, FrozenEstimator) and hasattr(value, "classes_"))
        or (name.endswith("class_weight") and isinstance(value, dict))
        for name, value in parameters.items()
    )
    searched = {key for grid in _grids(parameters) for key in _weighted_classes(grid)}
    names_labels |= bool(searched) and searched <= set(dataset.classes.tolist())
    return dataset.classes if names_labels else np.arange(len(dataset.classes))


def _grids(parameters: dict[str, Any]) -> Iterator[dict[str, object]]:
    """The candidates of any parameter search among an estimator's parameters."""
    for name, grids in parameters.items():
        if name.endswith(("param_grid", "param_distributions")):
            yield from grids if isinstance(grids, list) else [grids]


def _weighted_classes(grid: dict[str, object]) -> Iterator[object]:
    for name, options in grid.items():
        if name.endswith("class_weight") and isinstance(options, list | tuple | np.ndarray):
            yield from (key for option in options if isinstance(option, dict) for key in option)


def fit_expert(
    expert: BaseEstimator, dataset: Dataset, groups: np.ndarray | None, classes: np.ndarray | None
) -> BaseEstimator:
    y = dataset.y if classes is None else classes[dataset.y]
    # Holding out a rare class can leave a single one, which most classifiers refuse.
    one_class = classes is not None and np.ptp(dataset.y) == 0
    model = DummyClassifier() if one_class else clone(expert, safe=False)
    try:
        arguments = fit_arguments(model, dataset.weights, groups)
    except ValueError:
        if not dataset.only_class_weights:
            raise
        arguments = fit_arguments(model, None, groups)
    model.fit(dataset.X, y, **arguments)
    return model
