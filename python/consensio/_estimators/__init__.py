"""The scikit-learn shells of the table models: parameters, docstrings, and calls to the rest."""
