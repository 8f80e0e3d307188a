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
# Appending the labels copies this many entries at a time, which is enough to occupy many threads.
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
        # One product over the flattened rows is many times faster than a product for each row.
        flat = self.factors.reshape(-1, self.factors.shape[2]) @ (self.weights @ self.loadings)
        return flat.reshape(self.factors.shape[:2]) + self.intercept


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
        """Fit the weights by Newton steps in the loadings' span, where their optimum lies."""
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
    """Majorises the label loss by a quadratic, under which the label acts as one more expert.

    That bound is loose for a confident row, whose score then converges slowly. So it is taken at a
    point ahead of the solution, by Nesterov's momentum, which restarts whenever a sweep would not
    gain.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.curvature = 1 / 4 if problem.labeled.values.shape[1] == 1 else 1 / 2
        self._run, self._before = 0, (np.empty(0),) * 3

    def sweep(self, solution: FactorSolution, rho: float) -> FactorSolution:
        """Take one sweep, and return a solution whose objective is no higher."""
        now = solution.scores(), solution.weights, solution.intercept
        before, self._before, self._run = self._before, now, self._run + 1
        if self._run > 1 and rho < 1:
            push = (self._run - 1) / (self._run + 2)
            scores, weights, intercept = (
                a + push * (a - b) for a, b in zip(now, before, strict=True)
            )
            trial = self._step(solution._replace(weights=weights, intercept=intercept), scores, rho)
            if trial.objective(rho) <= solution.objective(rho):
                return trial
            self._run = 1
        for _ in range(_MAX_DOUBLINGS):
            trial = self._step(solution, now[0], rho)
            if trial.objective(rho) <= solution.objective(rho):
                return trial
            if not self.problem.labels.focal_gamma:
                break
            # The quadratic bound can fail under the focal loss. Retry with twice the curvature,
            # which halves the step that the labels cause.
            self.curvature *= 2
        return solution

    def _step(self, solution: FactorSolution, scores: np.ndarray, rho: float) -> FactorSolution:
        """Update the factors, loadings and aggregator, under the bound at these `scores`."""
        strength = self.curvature * (1 - rho) / (2 * rho)
        trial, equations = self._solve_rows(solution, self._responses(solution, scores), strength)
        trial = self._solve_experts(trial, equations, strength)
        return self.problem.fit_aggregator(trial, most_steps=1)

    def _responses(self, solution: FactorSolution, scores: np.ndarray) -> np.ndarray:
        return scores - solution.intercept - self.problem.labels.slopes(scores) / self.curvature

    def _solve_rows(
        self, solution: FactorSolution, responses: np.ndarray, strength: float
    ) -> tuple[FactorSolution, Equations]:
        """New factors, and the equations of the experts followed by those of the labels."""
        problem, loadings = self.problem, balanced(solution.loadings, solution.factor_gram)
        direction = solution.weights @ loadings
        factors = np.empty_like(solution.factors)

        def solve_chunk(rows: slice) -> Equations:
            confidence = strength * problem.labels.weights[rows]
            cells = problem.labeled[rows].with_column(responses[rows], confidence)
            equations, factors[rows] = cells.equations_and_factors(
                np.vstack([loadings, direction]), problem.ridge
            )
            return equations

        parts = chunks(len(factors), problem.labeled.values[0].size, _COPIED_CELLS)
        ours = Equations(*add_up(map(solve_chunk, parts)))
        misses = responses - np.tensordot(factors, direction, axes=1)
        misfit = problem.labels.weights @ np.einsum("nl,nl->n", misses, misses)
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
        """Solve all loadings at once. The labels couple them only through weightsᵀ loadings."""
        ridge, weights, rank = self.problem.ridge, solution.weights, solution.loadings.shape[1]
        loss, grams, targets, _ = equations
        grams, targets, label_gram = grams[:-1], targets[:-1], grams[-1]
        # The working responses depend on the factors, which have just changed, so recompute them.
        responses = self._responses(solution, solution.scores())
        responses *= strength * self.problem.labels.weights[:, None]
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
