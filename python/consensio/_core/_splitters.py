"""A scikit-learn splitter given as `cv`, which a model file keeps by name and arguments."""

import inspect
from dataclasses import dataclass
from typing import Self

from sklearn import model_selection

SPLITTERS = {
    kind.__name__: kind
    for kind in (
        model_selection.GroupKFold,
        model_selection.GroupShuffleSplit,
        model_selection.KFold,
        model_selection.LeaveOneGroupOut,
        model_selection.LeaveOneOut,
        model_selection.PredefinedSplit,
        model_selection.ShuffleSplit,
        model_selection.StratifiedGroupKFold,
        model_selection.StratifiedKFold,
        model_selection.StratifiedShuffleSplit,
        model_selection.TimeSeriesSplit,
    )
}


@dataclass(frozen=True, eq=False)
class SavedSplitter:
    """Builds the splitter only if a loaded model is fitted again."""

    name: str
    arguments: dict[str, object]

    @classmethod
    def of(cls, splitter: object) -> Self:
        names = inspect.signature(type(splitter)).parameters
        return cls(type(splitter).__name__, {name: getattr(splitter, name) for name in names})

    def build(self) -> model_selection.BaseCrossValidator:
        return SPLITTERS[self.name](**self.arguments)


def live_splitter(cv: object) -> object:
    """`cv`, built again if it came from a model file."""
    return cv.build() if isinstance(cv, SavedSplitter) else cv
