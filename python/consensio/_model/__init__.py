"""Fitted table models: frozen dataclasses of arrays, which know nothing of fitting."""
