"""The names that an ensemble's `combiner` parameter takes."""

from consensio._core import check_choice
from consensio.combiners._anchored import AnchoredStack
from consensio.combiners._base import Combiner
from consensio.combiners._blend import Blend
from consensio.combiners._ewa import Ewa
from consensio.combiners._factor import CFEnsemble, FactorPool
from consensio.combiners._fixed import Mean, Vote
from consensio.combiners._kernel import Cobra, LocalStack, MixCobra
from consensio.combiners._linear import LogPool, WeightedMean
from consensio.combiners._stacking import Stacking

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
