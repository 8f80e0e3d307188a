"""Neural factorisation. Fitting needs PyTorch, the `neural` extra; prediction does not."""

from consensio.neural.combiner import NeuralCFEnsemble

__all__ = ["NeuralCFEnsemble"]
