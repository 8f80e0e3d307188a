"""CF-Ensemble's solvers against the objective as it is written."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize

from consensio.combiners.cf.base import as_layers, layer_basis
from consensio.factorization.entries import Entries
from consensio.factorization.logistic import Labels
from consensio.factorization.start import balanced
from consensio.factorization.supervised import BlockDescent, Problem, run_sweeps
from tests.reference import factorization as reference
from tests.simulated import classifier_pool

RIDGE, ALPHA, N_LABELED = 0.3, 0.5, 14


class Case:
    def __init__(self, n_classes, focal_gamma=0, missing=0.2, seed=0):
        probabilities, y = classifier_pool(20, 5, n_classes, missing=missing, seed=seed)
        random = np.random.default_rng(seed)
        self.layers = as_layers(probabilities[:, :, 1] if n_classes == 2 else probabilities)
        self.confidence = random.uniform(0.2, 2, (20, 5))
        weights = random.uniform(0, 3, N_LABELED)
        self.labels = Labels(y[:N_LABELED], weights, layer_basis(n_classes), focal_gamma)
        cells = Entries(self.layers, self.confidence)
        self.problem = Problem(cells[0:N_LABELED], cells[N_LABELED:], self.labels, RIDGE, ALPHA)

    def objective(self, state, rho):
        data = self.layers, self.confidence, self.labels.codes, self.labels.weights
        return reference.cf_objective(
            *data, state, rho=rho, ridge=RIDGE, alpha=ALPHA, focal_gamma=self.labels.focal_gamma
        )

    def state(self, solution, loadings):
        """With the unlabelled rows' factors solved for `loadings`."""
        others = [
            reference.fold_in(layer, self.confidence[N_LABELED:], loadings, RIDGE)
            for layer in self.layers[N_LABELED:].swapaxes(0, 1)
        ]
        factors = np.concatenate([solution.factors, np.stack(others, axis=1)])
        return [solution.loadings, factors, solution.weights, solution.intercept]

    def converge(self, descent, rho, n_sweeps):
        return run_sweeps(descent.sweep, self.problem.start(2, 0), [rho] * n_sweeps, 1e-13)[0]


@given(
    n_classes=st.integers(2, 4),
    focal_gamma=st.sampled_from([0, 0.5, 3]),
    missing=st.sampled_from([0, 0.4]),
    rho=st.sampled_from([0.02, 0.5, 0.9]),
    rank=st.integers(1, 5),
    seed=st.integers(0, 99),
)
def test_every_sweep_lowers_the_written_objective_and_reports_it(rho, rank, **settings):
    case = Case(**settings)
    descent, solution = BlockDescent(case.problem), case.problem.start(rank, 0)
    before = case.objective(case.state(solution, solution.loadings), rho)
    for _ in range(6):
        start = balanced(solution.loadings, solution.factor_gram)
        solution = descent.sweep(solution, rho)
        after = case.objective(case.state(solution, start), rho)
        assert after < before
        assert solution.objective(rho) == pytest.approx(after, rel=1e-9)
        before = after


@pytest.mark.parametrize(("n_classes", "focal_gamma"), [(2, 0), (3, 0), (2, 2)])
def test_finite_differences_vanish_at_the_als_solution(n_classes, focal_gamma):
    case = Case(n_classes, focal_gamma)
    solution = case.converge(BlockDescent(case.problem), 0.6, 600)
    state = case.state(solution, solution.loadings)
    for index, part in enumerate(state):

        def objective(flat, index=index, shape=part.shape):
            return case.objective([*state[:index], flat.reshape(shape), *state[index + 1 :]], 0.6)

        assert np.abs(optimize.approx_fprime(part.ravel(), objective)).max() < 1e-4


@pytest.mark.parametrize(("n_classes", "focal_gamma"), [(2, 0), (3, 2)])
def test_autograd_vanishes_at_the_als_solution(n_classes, focal_gamma):
    torch = pytest.importorskip("torch")
    from consensio._torch import TorchObjective

    case = Case(n_classes, focal_gamma)
    solution = case.converge(BlockDescent(case.problem), 0.6, 600)
    state = case.state(solution, solution.loadings)
    parameters = [torch.tensor(part, requires_grad=True) for part in state]
    reconstruction, supervision = TorchObjective(case.problem, "cpu")(*parameters)
    total = 0.6 * reconstruction + 0.4 * supervision
    assert total.item() == pytest.approx(case.objective(state, 0.6), rel=1e-12)
    assert max(slope.abs().max() for slope in torch.autograd.grad(total, parameters)) < 1e-4


def test_momentum_gains_on_plain_sweeps():
    probabilities, y = classifier_pool(2000, 6, 2, missing=0, seed=0)
    cells = Entries(as_layers(probabilities[:, :, 1]), np.ones((1, 6)))
    problem = Problem(cells, cells[0:0], Labels(y, np.ones(2000), layer_basis(2)), 0.01, ALPHA)
    start, descent = problem.start(6, 0), BlockDescent(problem)
    # A descent that starts afresh has no momentum.
    plain = run_sweeps(lambda *at: BlockDescent(problem).sweep(*at), start, [0.5] * 30, 0)[1]
    assert run_sweeps(descent.sweep, start, [0.5] * 20, 0)[1][-1] < plain[-1]
