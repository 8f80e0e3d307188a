"""One cheap model that imitates a costly one."""

from consensio.distillation.classifier import DistilledClassifier

__all__ = ["DistilledClassifier"]
