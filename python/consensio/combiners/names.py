"""The names that an ensemble's `combiner` parameter takes."""

from consensio._core.checks import check_choice
from consensio.combiners.base import Combiner
from consensio.combiners.blend import Blend
from consensio.combiners.cf.cf_ensemble import CFEnsemble
from consensio.combiners.cf.factor_pool import FactorPool
from consensio.combiners.cobra.estimators import Cobra, MixCobra
from consensio.combiners.linear import AnchoredStack, LogPool, WeightedMean
from consensio.combiners.local_stack import LocalStack
from consensio.combiners.simple import Ewa, Mean, Stacking, Vote

BY_NAME: dict[str, type[Combiner]] = {
    "mean": Mean,
    "weighted_mean": WeightedMean,
    "vote": Vote,
    "log_pool": LogPool,
    "stacking": Stacking,
    "blend": Blend,
    "ewa": Ewa,
    "cobra": Cobra,
    "mixcobra": MixCobra,
    "local_stack": LocalStack,
    "anchored": AnchoredStack,
    "cf": CFEnsemble,
    "factor_pool": FactorPool,
}


def named_combiner(name: str) -> Combiner:
    check_choice("combiner", name, BY_NAME)
    return BY_NAME[name]()
