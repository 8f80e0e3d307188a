"""Combine models by where they agree."""

from consensio._consensio_native import __version__

__all__ = ["__version__"]
