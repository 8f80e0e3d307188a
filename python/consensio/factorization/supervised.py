"""CF-Ensemble's objective, and its minimisation by block descent."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg

from consensio._core.memory import add_up, chunks, total_over
from consensio.factorization.entries import Entries, Equations, solve
from consensio.factorization.logistic import Labels, Penalty, newton
from consensio.factorization.start import balanced, check_finite, singular_loadings

_MAX_DOUBLINGS = 12
# Cells copied at a time, to put the labels beside them: enough to keep many threads busy.
_COPIED_CELLS = 1 << 21


class FactorSolution(NamedTuple):
    #: (experts, rank)
    loadings: np.ndarray
    #: (labelled rows, layers, rank)
    factors: np.ndarray
    #: (rank, rank): the sum of the outer products of all rows' factors.
    factor_gram: np.ndarray
    #: (experts,)
    weights: np.ndarray
    #: (layers,)
    intercept: np.ndarray
    #: The term that rho multiplies.
    reconstruction: float
    #: The term that 1 - rho multiplies.
    supervision: float = np.nan

    def objective(self, rho: float) -> float:
        return rho * self.reconstruction + (1 - rho) * self.supervision

    def scores(self) -> np.ndarray:
        return self.factors @ (self.weights @ self.loadings) + self.intercept


@dataclass(frozen=True)
class Problem:
    labeled: Entries
    unlabeled: Entries
    labels: Labels
    ridge: float
    alpha: float

    def start(self, rank: int, seed: int) -> FactorSolution:
        loadings = singular_loadings(total_over(self.labeled, self.unlabeled), rank, seed)
        ours, factors = self.labeled.equations_and_factors(loadings, self.ridge)
        theirs = self.unlabeled.equations(loadings, self.ridge)
        loss = check_finite(ours.loss + theirs.loss + self.ridge * np.vdot(loadings, loadings))
        flat = np.zeros(len(loadings)), np.zeros(factors.shape[1])
        gram = ours.factor_gram + theirs.factor_gram
        return self.fit_aggregator(FactorSolution(loadings, factors, gram, *flat, loss))

    def fit_aggregator(self, solution: FactorSolution, most_steps: int = 100) -> FactorSolution:
        """Newton steps on the weights, in the span of the loadings: the rest is only penalised."""
        basis, triangle = linalg.qr(solution.loadings, mode="economic")
        rank, n_layers = len(triangle), len(solution.intercept)
        lift = linalg.block_diag(triangle.T, np.eye(n_layers))

        def expand(parameters: np.ndarray) -> tuple:
            loss, gradient, hessian = self.labels.expand(solution.factors, lift @ parameters)
            return loss, gradient @ lift, lift.T @ hessian @ lift

        start = np.concatenate([solution.weights @ basis, solution.intercept])
        penalty = Penalty(np.diag(np.repeat([self.alpha, 0], [rank, n_layers])), 0 * start)
        best = newton(expand, start, penalty, most_steps)
        return solution._replace(
            weights=basis @ best.parameters[:rank],
            intercept=best.parameters[rank:],
            supervision=penalty.added_to(best).loss,
        )


class BlockDescent:
    """Replaces the label loss by a quadratic above it, which makes a label one more expert."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.curvature = 1 / 4 if problem.labeled.values.shape[1] == 1 else 1 / 2

    def sweep(self, solution: FactorSolution, rho: float) -> FactorSolution:
        """A solution that is no worse."""
        for _ in range(_MAX_DOUBLINGS):
            strength = self.curvature * (1 - rho) / (2 * rho)
            trial, equations = self._solve_rows(solution, strength)
            trial = self._solve_experts(trial, equations, strength)
            trial = self.problem.fit_aggregator(trial, most_steps=1)
            if trial.objective(rho) <= solution.objective(rho):
                return trial
            if not self.problem.labels.focal_gamma:
                break
            # The bound holds for the log loss only. Doubling it halves the labels' step.
            self.curvature *= 2
        return solution

    def _responses(self, solution: FactorSolution) -> np.ndarray:
        scores = solution.scores()
        return scores - solution.intercept - self.problem.labels.slopes(scores) / self.curvature

    def _solve_rows(
        self, solution: FactorSolution, strength: float
    ) -> tuple[FactorSolution, Equations]:
        """New factors, and the equations of the experts followed by those of the labels."""
        problem, loadings = self.problem, balanced(solution.loadings, solution.factor_gram)
        direction = solution.weights @ loadings
        responses, factors = self._responses(solution), np.empty_like(solution.factors)

        def solve_chunk(rows: slice) -> Equations:
            confidence = strength * problem.labels.weights[rows]
            cells = problem.labeled[rows].with_column(responses[rows], confidence)
            equations, factors[rows] = cells.equations_and_factors(
                np.vstack([loadings, direction]), problem.ridge
            )
            return equations

        parts = chunks(len(factors), problem.labeled.values[0].size, _COPIED_CELLS)
        ours = Equations(*add_up(map(solve_chunk, parts)))
        misfit = problem.labels.weights @ ((responses - factors @ direction) ** 2).sum(axis=1)
        theirs = problem.unlabeled.equations(loadings, problem.ridge)
        ours.grams[:-1] += theirs.grams
        ours.targets[:-1] += theirs.targets
        loss = ours.loss - strength * misfit + theirs.loss
        gram = ours.factor_gram + theirs.factor_gram
        solution = solution._replace(loadings=loadings, factors=factors, factor_gram=gram)
        return solution, ours._replace(loss=loss)

    def _solve_experts(
        self, solution: FactorSolution, equations: Equations, strength: float
    ) -> FactorSolution:
        """All loadings at once: the labels couple them only through weightsᵀ loadings."""
        ridge, weights, rank = self.problem.ridge, solution.weights, solution.loadings.shape[1]
        loss, grams, targets, _ = equations
        grams, targets, label_gram = grams[:-1], targets[:-1], grams[-1]
        # The responses follow the new factors, so the pass's own sum for them is out of date.
        responses = strength * self.problem.labels.weights[:, None] * self._responses(solution)
        label_target = np.tensordot(responses, solution.factors, axes=2)
        identities = np.broadcast_to(np.eye(rank), grams.shape)
        solved = solve(grams, np.concatenate([targets[:, None], identities], axis=1), ridge)
        plain, inverses = solved[:, 0], solved[:, 1:]
        give = np.tensordot(weights**2, inverses, axes=1)
        direction = np.linalg.solve(
            np.eye(rank) + give @ label_gram, weights @ plain + give @ label_target
        )
        loadings = plain + weights[:, None] * (inverses @ (label_target - label_gram @ direction))
        slopes = np.einsum("uij,uj->ui", grams, loadings + solution.loadings) - 2 * targets
        change = np.vdot(loadings - solution.loadings, slopes)
        reconstruction = loss + change + ridge * np.vdot(loadings, loadings)
        return solution._replace(loadings=loadings, reconstruction=reconstruction)


def run_sweeps(
    sweep: Callable[[FactorSolution, float], FactorSolution],
    solution: FactorSolution,
    rhos: Iterable[float],
    tol: float,
) -> tuple[FactorSolution, list[float]]:
    """One sweep for each rho, until one gains less than `tol`. Returns each sweep's objective."""
    curve = []
    for rho in rhos:
        before, solution = solution.objective(rho), sweep(solution, rho)
        curve.append(check_finite(solution.objective(rho)))
        if tol and before - curve[-1] <= tol * curve[-1]:
            break
    return solution, curve
