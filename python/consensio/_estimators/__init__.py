"""The table models' scikit-learn classes: parameters and docstrings, with no learning logic."""
