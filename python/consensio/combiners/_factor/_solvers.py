"""CF-Ensemble's settings for minimising its objective, checked once."""

from collections.abc import Callable
from dataclasses import dataclass

from consensio._core import check_choice, check_count, check_flag, check_number, progress
from consensio.factorization import BlockDescent, Problem, Solution, run_sweeps

# Beyond this a label swamps its row's cells in the rounding of the normal equations.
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
        self, problem: Problem, start: Solution, rho: Rho
    ) -> tuple[Solution, list[float], float]:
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
        sweep: Callable[[Solution, float], Solution],
        problem: Problem,
        start: Solution,
        rho: Rho,
    ) -> tuple[Solution, list[float]]:
        sweeps = progress(range(self.max_iter), verbose=self.verbose, label="CF-Ensemble")
        heaviest = problem.labels.weights.max()
        rhos = (_check_rho(rho(index) if callable(rho) else rho, heaviest) for index in sweeps)
        # A schedule may rest on a value and move on later, so it always runs to the end.
        return run_sweeps(sweep, start, rhos, 0 if callable(rho) else self.tol)


def _check_rho(rho: float, heaviest_label: float) -> float:
    rho = check_number("rho", rho, high=1, above=True)
    if (1 - rho) * heaviest_label > _STRONGEST_LABEL * rho:
        raise ValueError(
            f"With rho={rho:g} and a label weight of {heaviest_label:g}, the labels drown the "
            "probabilities. Raise rho, or make the weights more equal."
        )
    return rho
