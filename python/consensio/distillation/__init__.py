"""One cheap model that imitates a costly one."""

from consensio.distillation._classifier import DistilledClassifier

__all__ = ["DistilledClassifier"]
