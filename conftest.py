"""Without PyTorch, leave out the doctests of the modules that need it."""

import importlib.util

if not importlib.util.find_spec("torch"):
    collect_ignore = ["python/consensio/neural", "python/consensio/_torch.py"]
