"""What every estimator needs: a saved form, checks, folds, threads and progress bars."""
