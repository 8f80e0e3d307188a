"""Pictures of fitted models, in the style of scikit-learn's Displays. Needs the extra `plot`.

`from_estimator` draws on `ax`, or on a new figure, and returns a display that holds the numbers,
`ax_` and `figure_`. Its `plot` draws them again.
"""

from consensio._core.checks import needs_extra

with needs_extra("plot"):
    from consensio.plot.clusters import BICDisplay, ClusterDisplay
    from consensio.plot.experts import ConfidenceDisplay, ExpertDisplay, IntervalDisplay
    from consensio.plot.reasons import EffectDisplay, ExplanationDisplay, ImportanceDisplay
    from consensio.plot.tuning import BandwidthDisplay, LossCurveDisplay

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
