"""CF-Ensemble: a factorisation of the experts' probabilities that the labels help to shape."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np
from sklearn.utils import check_random_state

from consensio._core.checks import (
    Seed,
    check_choice,
    check_count,
    check_flag,
    check_number,
    draw_seed,
    progress,
)
from consensio._core.estimator import estimator
from consensio._core.inputs import Table
from consensio._core.numerics import mix, rebuild
from consensio.combiners.base import Sample
from consensio.combiners.cf.base import (
    FactorCombiner,
    Unlabeled,
    as_layers,
    from_layers,
    label_folds,
    layer_basis,
    weighted_labels,
)
from consensio.combiners.cf.confidence import apply_strategy, fit_strategy, with_labels
from consensio.combiners.cf.gate import Gate
from consensio.combiners.predictions import with_class_axis
from consensio.factorization.entries import Entries
from consensio.factorization.logistic import contrasts, expand_mixing, fit_mixing, probabilities_of
from consensio.factorization.start import choose_rank
from consensio.factorization.supervised import BlockDescent, FactorSolution, Problem, run_sweeps

# A label may outweigh its row's entries by at most this factor. Beyond it, the entries would be
# lost to rounding in the normal equations.
_STRONGEST_LABEL = 1e8
#: A value, or a schedule over the sweeps.
Rho = float | Callable[[int], float]


@dataclass(frozen=True)
class Solver:
    name: str
    device: str
    max_iter: int
    tol: float
    verbose: bool

    def __post_init__(self) -> None:
        check_choice("solver", self.name, ("als", "gradient", "hybrid"))
        check_count("max_iter", self.max_iter)
        check_number("tol", self.tol)
        check_flag("verbose", self.verbose)

    def minimize(
        self, problem: Problem, start: FactorSolution, rho: Rho
    ) -> tuple[FactorSolution, list[float], float]:
        """The solution, the objective after each sweep, and the last value of rho."""
        if self.name != "als":
            from consensio._torch import GradientDescent, tensor_maker

            tensor_maker(self.device)  # A bad device must fail before any ALS.
        solution = start
        curve: list[float] = []
        if self.name != "gradient":
            solution, curve = self._run(BlockDescent(problem).sweep, problem, start, rho)
            rho = rho(len(curve) - 1) if callable(rho) else rho
        if self.name != "als":
            descent = GradientDescent(problem, solution, self.device)
            solution, more = self._run(descent.sweep, problem, solution, rho)
            curve += more
        return solution, curve, float(rho(len(curve) - 1) if callable(rho) else rho)

    def _run(
        self,
        sweep: Callable[[FactorSolution, float], FactorSolution],
        problem: Problem,
        start: FactorSolution,
        rho: Rho,
    ) -> tuple[FactorSolution, list[float]]:
        sweeps = progress(range(self.max_iter), verbose=self.verbose, label="CF-Ensemble")
        heaviest = problem.labels.weights.max()
        rhos = (_check_rho(rho(index) if callable(rho) else rho, heaviest) for index in sweeps)
        # A schedule may hold rho constant and change it later, so early stopping is turned off.
        return run_sweeps(sweep, start, rhos, 0 if callable(rho) else self.tol)


def _check_rho(rho: float, heaviest_label: float) -> float:
    rho = check_number("rho", rho, high=1, above=True)
    if (1 - rho) * heaviest_label > _STRONGEST_LABEL * rho:
        raise ValueError(
            f"With rho={rho:g} and a label weight of {heaviest_label:g}, the labels drown the "
            "probabilities. Raise rho, or make the weights more equal."
        )
    return rho


_RHO_CANDIDATES = (1.0, 0.9, 0.7, 0.5, 0.3, 0.1)


@estimator("combiners.CFEnsemble")
class CFEnsemble(FactorCombiner):
    """Rebuild the experts' probabilities from a few factors, then aggregate what was rebuilt.

    It minimises `rho` times the confidence-weighted reconstruction error, plus `1 - rho` times the
    aggregator's loss on the labels. Any row, seen or new, is predicted from factors that are solved
    from its own entries alone.

    Parameters
    ----------
    rho : float, "auto" or callable, default=0.5
        Above 0 and at most 1, where the labels have no effect on the factors. "auto"
        cross-validates it. A callable is a schedule: it gets each sweep's number, from 0, and all
        `max_iter` run.
    n_components : int, optional
        The rank: 20 by default, and never more than the number of experts.
    regularization : float, default=0.01
        The penalty on factors and loadings.
    confidence : str, LearnedConfidence or callable, default="uniform"
        "uniform", "certainty", "calibration", "adaptive", "label_aware" or "learned". A callable
        maps probabilities of shape (rows, experts, classes) to (rows, experts) or (experts,).
        "learned" adds a gate that weighs the experts row by row.
    aggregator : {"learned", "mean"}, default="learned"
        Logistic regression on the rebuilt probabilities, or their mean, which ignores `rho`.
    alpha : float, default=0.5
        The penalty on the learned aggregator's weights.
    refit : bool, default=True
        Whether to finish by refitting the aggregator on factors that never saw the labels.
        Without that it is overconfident, since a labelled row's factors store its label.
    class_weight : dict or "balanced", optional
    focal_gamma : float, default=0.0
        The exponent of the focal loss. 0 is the log loss.
    solver : {"als", "gradient", "hybrid"}, default="als"
        "gradient" needs PyTorch, and so does "hybrid", which starts it from the ALS solution.
    device : str, default="cpu"
        Where PyTorch computes.
    max_iter : int, default=40
        The most sweeps of each solver.
    tol : float, default=1e-4
        Stop when a sweep lowers the objective by less than this share of it. 0 runs every sweep.
    cv : int or splitter, default=5
        The folds of `rho="auto"`.
    random_state : int, RandomState or None, default=None
    verbose : bool, default=False

    Attributes
    ----------
    components_ : ndarray of shape (rank, experts)
    weights_ : ndarray of shape (experts,)
        The aggregator's weight on each expert's rebuilt probability.
    intercept_ : ndarray of shape (1,) for two classes, otherwise (classes,)
    rho_ : float
        The chosen value, or the last of a schedule.
    rho_losses_ : dict
        With `rho="auto"`, each candidate's cross-validated log loss.
    loss_curve_ : ndarray of shape (n_iter_,)
        The objective after each sweep.
    n_iter_ : int

    Examples
    --------
    >>> from consensio.combiners import CFEnsemble
    >>> nan = float("nan")
    >>> probabilities = [[0.1, 0.6, 0.2], [0.9, nan, 0.7], [0.2, 0.5, nan], [0.8, 0.5, 0.9]] * 10
    >>> model = CFEnsemble(n_components=2).fit(probabilities, ["no", "yes"] * 20)
    >>> model.predict([[nan, 0.5, 0.8], [0.2, 0.6, nan]]).tolist()
    ['yes', 'no']
    """

    rho: Rho | str = 0.5
    n_components: int | None = None
    regularization: float = 0.01
    confidence: object = "uniform"
    aggregator: str = "learned"
    alpha: float = 0.5
    refit: bool = True
    class_weight: object = None
    focal_gamma: float = 0.0
    solver: str = "als"
    device: str = "cpu"
    max_iter: int = 40
    tol: float = 0.0001
    cv: object = 5
    random_state: Seed = None
    verbose: bool = False

    # A model that was saved in an earlier format has no gate.
    _gate = cast(Gate | None, None)

    def _fit_rows(self, sample: Sample, unlabeled: Unlabeled) -> None:
        check_choice("aggregator", self.aggregator, ("learned", "mean"))
        check_flag("refit", self.refit)
        if isinstance(self.rho, str):
            check_choice("rho", self.rho, ("auto",))
        elif not callable(self.rho):
            check_number("rho", self.rho, high=1, above=True)
        solver = Solver(self.solver, self.device, self.max_iter, self.tol, self.verbose)
        self._ridge = check_number("regularization", self.regularization, high=1e100)
        self._averages = self.aggregator == "mean"
        random = check_random_state(self.random_state)
        # The seed is drawn first, so that "auto" gives the same fit as passing the chosen rho.
        seed, rho = draw_seed(random), 1.0 if self._averages else self.rho
        if isinstance(rho, str):
            rho = self._choose_rho(sample, unlabeled, solver, seed, random)
        problem, plain, start = self._pose(sample, unlabeled, seed)
        self._solve(problem, plain, start, solver, rho)
        self._gate = None
        if "model" in self._strategy and not self._averages:
            counted = replace(sample, weights=problem.labels.weights)
            folds = label_folds(self._strategy["model"].cv, counted, random)
            rows = *self._gated(sample.predictions, sample.inputs), self._aggregate(plain)
            self._gate = Gate.fit(rows, sample.y, counted.weights, folds, random)

    def _gated(self, predictions: np.ndarray, inputs: Table) -> tuple[np.ndarray, np.ndarray]:
        """The gate's probabilities and inputs. An expert that never answered in `fit` is masked."""
        encoded = self._strategy["model"]._encode(inputs, len(predictions))
        return np.where(
            np.reshape(self._seen, (-1, 1)), with_class_axis(predictions), np.nan
        ), encoded

    def _pose(
        self, sample: Sample, unlabeled: Unlabeled, seed: int
    ) -> tuple[Problem, Entries, FactorSolution]:
        """Set up the factorisation.

        Return the factorisation problem, the labelled rows' entries with confidences that ignore
        the labels, and the initial factors.
        """
        rank = choose_rank(self.n_components, self.n_features_in_)
        labels = weighted_labels(sample, self.classes_, self.class_weight, self.focal_gamma)
        alpha = check_number("alpha", self.alpha, high=1e100)
        self._fallback = replace(sample, weights=labels.weights).mean_target
        self._strategy, label_free = fit_strategy(
            self.confidence, sample, unlabeled, check_random_state(seed)
        )
        plain = Entries(as_layers(sample.predictions), label_free)
        labeled = Entries(plain.values, with_labels(self._strategy, sample, label_free))
        others = replace(self._cells(*unlabeled), first_row=len(sample.y))
        self._seen = labeled.observed().any(axis=0) | others.observed().any(axis=0)
        problem = Problem(labeled, others, labels, self._ridge, alpha)
        return problem, plain, problem.start(rank, seed)

    def _solve(
        self, problem: Problem, plain: Entries, start: FactorSolution, solver: Solver, rho: Rho
    ) -> None:
        solution, curve, self.rho_ = solver.minimize(problem, start, rho)
        self._mixing = None
        if self._averages:
            weights = self._seen.astype(float) / max(np.count_nonzero(self._seen), 1)
            solution = solution._replace(weights=weights, intercept=0 * solution.intercept)
        elif self.refit:
            labels = replace(problem.labels, weights=problem.labels.weights * ~self._blank(plain))
            solution = solution._replace(
                factors=plain.fold_in(solution.loadings, self._ridge),
                weights=0 * solution.weights,
                intercept=0 * solution.intercept,
            )
            solution = replace(problem, labels=labels).fit_aggregator(solution)
            scores = contrasts(solution.scores())
            self._mixing = fit_mixing(partial(expand_mixing, scores, labels), scores.shape[1])
        self.components_ = np.ascontiguousarray(solution.loadings.T)
        self.weights_, self.intercept_ = solution.weights, solution.intercept
        self.loss_curve_, self.n_iter_ = np.array(curve), len(curve)

    def _choose_rho(
        self,
        sample: Sample,
        unlabeled: Unlabeled,
        solver: Solver,
        seed: int,
        random: np.random.RandomState,
    ) -> float:
        """Cross-validate rho. Test rows keep their entries, but their labels get weight 0."""
        losses, total = np.zeros(len(_RHO_CANDIDATES)), 0.0
        weights = weighted_labels(sample, self.classes_, self.class_weight, 0).weights
        for train, test in label_folds(self.cv, sample, random):
            shown = np.where(np.isin(np.arange(len(weights)), train), sample.weights, 0.0)
            problem, plain, start = self._pose(replace(sample, weights=shown), unlabeled, seed)
            for index, rho in enumerate(_RHO_CANDIDATES):
                self._solve(problem, plain, start, solver, rho)
                true = self._aggregate(plain)[test, sample.y[test]]
                losses[index] -= weights[test] @ np.log(np.maximum(true, 1e-15))
            total += weights[test].sum()
        self.rho_losses_ = dict(zip(_RHO_CANDIDATES, (losses / total).tolist(), strict=True))
        return _RHO_CANDIDATES[losses.argmin()]

    def _cells(self, predictions: np.ndarray, inputs: Table) -> Entries:
        confidence = apply_strategy(self._strategy, predictions, inputs)
        return Entries(as_layers(predictions), confidence)

    def _blank(self, cells: Entries) -> np.ndarray:
        """Flag the rows with no usable entry, whose zero factors could give a confident answer."""
        return ~(cells.observed() & self._seen).any(axis=1)

    def _direction(self) -> np.ndarray:
        return np.einsum("du,u->d", self.components_, self.weights_)

    def _aggregate(self, cells: Entries) -> np.ndarray:
        factors = cells.fold_in(self.components_.T, self._ridge)
        scores = rebuild(factors, self._direction()[None]) + self.intercept_[:, None]
        if self._averages:
            combined = from_layers(scores)[:, 0]
        else:
            mixed = mix(contrasts(scores[:, :, 0]), self._mixing)
            combined = probabilities_of(mixed, layer_basis(len(self.classes_)))
        return np.where(self._blank(cells)[:, None], self._fallback, combined)

    def _predict(self, predictions: np.ndarray, inputs: Table) -> np.ndarray:
        answers = self._aggregate(self._cells(predictions, inputs))
        if self._gate is None:
            return answers
        return self._gate.predict(*self._gated(predictions, inputs), answers)

    def _reconstruct(self, predictions: np.ndarray, inputs: Table) -> np.ndarray:
        cells, loadings = self._cells(predictions, inputs), self.components_.T
        rebuilt = from_layers(rebuild(cells.fold_in(loadings, self._ridge), loadings))
        unknown = self._blank(cells)[:, None] | ~self._seen
        return np.where(unknown[:, :, None], self._aggregate(cells)[:, None], rebuilt)

    def trust(self, predictions: Table, *, inputs: Table = None) -> np.ndarray:
        """The weight that each expert's answer carried, of shape (rows, experts).

        A class's score is its intercept plus the sum of trust times the experts' probabilities
        for it. Trust is 0 where there was no answer, and negative for an expert that serves to
        correct the others. Under learned confidence, whose gate is not linear, it is a mean of
        the gate's shares and of those weights, scaled so that their sizes sum to 1.
        """
        cells = self._cells(predictions := self._read_query(predictions, inputs), inputs)
        own = cells.influence(self.components_.T, self._ridge, self._direction())
        if self._gate is None:
            return own
        return self._gate.trust(*self._gated(predictions, inputs), own)
