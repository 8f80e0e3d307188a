"""Tune CFEnsemble on a matrix of probabilities. The classifiers are never fitted again."""

import numpy as np
import optuna
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score
from sklearn.preprocessing import scale

from consensio.combiners import CFEnsemble

# Ten classifiers, each of which sees one kind of measurement. A fifth of their answers is lost.
X, y = load_breast_cancer(return_X_y=True)
views = [scale(X[:, kind::10]) for kind in range(10)]
probabilities = np.column_stack(
    [cross_val_predict(LogisticRegression(), v, y, method="predict_proba")[:, 1] for v in views]
)
probabilities[np.random.default_rng(0).random(probabilities.shape) < 0.2] = np.nan
scoring = {"cv": 3, "scoring": "neg_log_loss"}


def loss(**settings):
    return -cross_val_score(CFEnsemble(tol=1e-3, **settings), probabilities, y, **scoring).mean()


print(f"Untuned        log loss {loss():.4f}")

grid = {"rho": [0.5, 1.0], "n_components": [2, 5], "regularization": [0.01, 0.3]}
search = GridSearchCV(CFEnsemble(tol=1e-3), grid, **scoring).fit(probabilities, y)
print(f"GridSearchCV   log loss {-search.best_score_:.4f} with {search.best_params_}")

optuna.logging.set_verbosity(optuna.logging.WARNING)
study = optuna.create_study(sampler=optuna.samplers.TPESampler(n_startup_trials=5, seed=0))
study.optimize(
    lambda trial: loss(
        rho=trial.suggest_float("rho", 0.1, 1),
        n_components=trial.suggest_int("n_components", 1, 10),
        regularization=trial.suggest_float("regularization", 0.003, 3, log=True),
    ),
    n_trials=10,
)
best = {name: round(value, 3) for name, value in study.best_params.items()}
print(f"Optuna         log loss {study.best_value:.4f} with {best}")

auto = CFEnsemble(rho="auto", n_components=5, tol=1e-3, cv=3, random_state=0).fit(probabilities, y)
print(f'rho="auto"     log loss {auto.rho_losses_[auto.rho_]:.4f} with rho {auto.rho_}')
