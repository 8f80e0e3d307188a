"""Gradient descent in PyTorch, which is optional. Import this module only when a fit needs it."""

import contextlib
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import ArrayLike

from consensio._core.checks import needs_extra
from consensio.factorization.entries import Entries
from consensio.factorization.logistic import Labels
from consensio.factorization.supervised import FactorSolution, Problem

with needs_extra("neural"):
    import torch

# This many L-BFGS steps count as a sweep, which gives `max_iter` and `tol` one meaning.
_STEPS = 20


def tensor_maker(device: str) -> Callable[[ArrayLike], torch.Tensor]:
    """A function that copies arrays to `device`, in float64."""
    try:
        torch.zeros(1, dtype=torch.float64, device=device).item()
    except (AssertionError, RuntimeError, TypeError) as error:
        raise ValueError(
            f"PyTorch cannot compute in float64 on device={device!r} ({error}). Use device='cpu'."
        ) from None
    return lambda array: torch.as_tensor(np.array(array, dtype=float), device=device)


@contextlib.contextmanager
def one_torch_thread() -> Iterator[None]:
    """Use one thread, since PyTorch's sums round differently on each number of threads."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _without_gaps(cells: Entries) -> tuple[np.ndarray, np.ndarray]:
    """Values and confidence that broadcast together, both zero where an entry is missing."""
    return np.nan_to_num(cells.values), cells.observed_confidence()[:, None]


def label_losses(scores: torch.Tensor, codes: torch.Tensor, labels: Labels) -> torch.Tensor:
    """Each row's unweighted loss."""
    logs = torch.log_softmax(scores @ scores.new_tensor(labels.basis), dim=1)
    log_true = logs.gather(1, codes[:, None])[:, 0]
    if not labels.focal_gamma:
        return -log_true
    return -((-torch.expm1(log_true)).clamp(min=1e-100) ** labels.focal_gamma) * log_true


class TorchObjective:
    """The reconstruction and label losses, from the loadings, factors, weights and intercept."""

    def __init__(self, problem: Problem, device: str) -> None:
        self.problem, self.tensor = problem, tensor_maker(device)
        parts = zip(_without_gaps(problem.labeled), _without_gaps(problem.unlabeled), strict=True)
        self.values, self.confidence = (self.tensor(np.concatenate(part)) for part in parts)
        self.codes = self.tensor(problem.labels.codes).long()
        self.label_weights = self.tensor(problem.labels.weights)

    def parameters(self, solution: FactorSolution) -> list[np.ndarray]:
        others = self.problem.unlabeled.fold_in(solution.loadings, self.problem.ridge)
        factors = np.concatenate([solution.factors, others])
        return [solution.loadings, factors, solution.weights, solution.intercept]

    def __call__(
        self,
        loadings: torch.Tensor,
        factors: torch.Tensor,
        weights: torch.Tensor,
        intercept: torch.Tensor,
    ) -> tuple:
        errors = (self.confidence * (self.values - factors @ loadings.T).square()).sum()
        norms = loadings.square().sum() + factors.square().sum()
        scores = factors[: len(self.codes)] @ (weights @ loadings) + intercept
        losses = label_losses(scores, self.codes, self.problem.labels)
        return (
            errors + self.problem.ridge * norms,
            self.label_weights @ losses + self.problem.alpha * weights @ weights,
        )


class GradientDescent:
    """L-BFGS on parameters scaled to similar curvature, without which it converges slowly."""

    def __init__(self, problem: Problem, start: FactorSolution, device: str) -> None:
        self.objective = TorchObjective(problem, device)
        values = self.objective.parameters(start)
        loadings, factors, *_ = values
        typical = self.objective.confidence.cpu().numpy().mean()
        label_curvature = problem.labels.weights.sum() / 16
        curvatures = [
            typical * (factors**2).sum(axis=(0, 1)) + problem.ridge,
            typical * (loadings**2).sum(axis=0) + problem.ridge,
            label_curvature / 4 + problem.alpha,
            label_curvature,
        ]
        self.scales = [self.objective.tensor(np.maximum(c, 1e-12) ** -0.5) for c in curvatures]
        self.variables = [
            (self.objective.tensor(value) / scale).contiguous().requires_grad_()
            for value, scale in zip(values, self.scales, strict=True)
        ]
        self.rho = np.nan

    def _parameters(self) -> list[torch.Tensor]:
        return [value * scale for value, scale in zip(self.variables, self.scales, strict=True)]

    def _evaluate(self) -> torch.Tensor:
        self.optimizer.zero_grad()
        reconstruction, supervision = self.objective(*self._parameters())
        loss = self.rho * reconstruction + (1 - self.rho) * supervision
        loss.backward()
        return loss

    @one_torch_thread()
    def sweep(self, solution: FactorSolution, rho: float) -> FactorSolution:
        if rho != self.rho:  # The remembered curvature belongs to one objective.
            self.rho = rho
            self.optimizer = torch.optim.LBFGS(
                self.variables, max_iter=_STEPS, history_size=10, line_search_fn="strong_wolfe"
            )
        self.optimizer.step(self._evaluate)
        with torch.no_grad():
            parameters = self._parameters()
            terms = [float(term) for term in self.objective(*parameters)]
        loadings, factors, weights, intercept = (value.cpu().numpy() for value in parameters)
        labeled, gram = (
            factors[: len(solution.factors)],
            np.tensordot(factors, factors, ((0, 1), (0, 1))),
        )
        return FactorSolution(loadings, labeled, gram, weights, intercept, *terms)
