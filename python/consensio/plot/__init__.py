"""Pictures of fitted models, in the style of scikit-learn's Displays. Needs the extra `plot`.

`from_estimator` draws on `ax`, or on a new figure, and returns a display that holds the numbers,
`ax_` and `figure_`. Its `plot` draws them again.
"""

from consensio._core import needs_extra

with needs_extra("plot"):
    from consensio.plot._clusters import ClusterDisplay
    from consensio.plot._experts import ConfidenceDisplay, ExpertDisplay
    from consensio.plot._mixtures import BICDisplay
    from consensio.plot._predictions import IntervalDisplay
    from consensio.plot._reasons import EffectDisplay, ExplanationDisplay, ImportanceDisplay
    from consensio.plot._tuning import BandwidthDisplay, LossCurveDisplay

__all__ = [
    "BICDisplay",
    "BandwidthDisplay",
    "ClusterDisplay",
    "ConfidenceDisplay",
    "EffectDisplay",
    "ExpertDisplay",
    "ExplanationDisplay",
    "ImportanceDisplay",
    "IntervalDisplay",
    "LossCurveDisplay",
]
