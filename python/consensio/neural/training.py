"""Mini-batch training with PyTorch. Import this module only when a fit needs it.

Every random draw is NumPy's, which leaves PyTorch's global generator alone.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from consensio._core.checks import needs_extra, progress
from consensio._core.memory import chunks
from consensio._torch import label_losses, one_torch_thread, tensor_maker
from consensio.combiners.cf.factor_pool import SMOOTHING
from consensio.factorization.logistic import Labels
from consensio.neural.network import Network, decode, encode

with needs_extra("neural"):
    import torch

# An epoch is one pass over the rows, clipped to this range of batches, so that early stopping is
# checked neither too often on small data nor too seldom on large data.
_EPOCH_STEPS = (10, 100)
_MAX_VALIDATION_ROWS = 10_000


class Rows(NamedTuple):
    """The training rows, labelled ones first.

    Arrays have shape (rows, layers or 1, experts), and are 0 where an entry is missing.
    """

    scores: np.ndarray
    mask: np.ndarray
    confidence: np.ndarray
    labels: Labels


@dataclass(frozen=True)
class Plan:
    rho: float
    ridge: float
    alpha: float
    dropout: float
    batch_size: int
    learning_rate: float
    max_iter: int
    patience: int
    device: str
    verbose: bool


class Trainer:
    def __init__(self, rows: Rows, start: Network, plan: Plan) -> None:
        self.rows, self.plan, self.tensor = rows, plan, tensor_maker(plan.device)
        n_layers, n_experts = rows.scores.shape[1:]
        start = start | {"weights": np.full(n_experts, 1 / n_experts)}
        start["intercept"] = np.zeros(n_layers)
        self.network = {name: self.tensor(value).requires_grad_() for name, value in start.items()}

    @one_torch_thread()
    def run(
        self, held_out: np.ndarray, random: np.random.RandomState
    ) -> tuple[Network, np.ndarray]:
        """The network with the least loss on `held_out` rows, and each epoch's two losses."""
        plan, weights = self.plan, self.rows.labels.weights
        held_out = held_out[:_MAX_VALIDATION_ROWS]
        seen = np.setdiff1d(np.arange(len(self.rows.scores)), held_out)
        labeled = np.setdiff1d(np.flatnonzero(weights), held_out)
        n_steps = int(np.clip(math.ceil(len(seen) / plan.batch_size), *_EPOCH_STEPS))
        optimizer = torch.optim.Adam(self.network.values(), plan.learning_rate)
        # Hiding the same entries at every epoch keeps the held-out losses comparable.
        shown = self._draw_shown(len(held_out), random)
        least, stale, losses = math.inf, 0, []
        for _ in progress(range(plan.max_iter), verbose=plan.verbose, label="Neural CF-Ensemble"):
            total = 0.0
            for _ in range(n_steps):
                optimizer.zero_grad()
                loss = self._batch_loss(seen, labeled, random)
                # Scale the loss to 1, so that its gradients stay well above Adam's epsilon.
                (loss / loss.detach().clamp(min=1e-300)).backward()
                optimizer.step()
                total += loss.item() / n_steps
            losses.append((total, self._validation_loss(held_out, shown)))
            if not np.isfinite(losses[-1]).all():
                raise ValueError("The network's loss overflowed. Lower learning_rate.")
            stale += 1
            if not len(held_out) or losses[-1][1] < least:
                best, least, stale = self._arrays(), losses[-1][1], 0
            if stale >= plan.patience:
                break
        return best, np.array(losses)

    def _arrays(self) -> Network:
        return {name: value.detach().cpu().numpy().copy() for name, value in self.network.items()}

    def _draw_shown(self, n_rows: int, random: np.random.RandomState) -> np.ndarray:
        """Draw the dropout mask. Rates vary by row, so the encoder sees full and sparse rows."""
        rates = self.plan.dropout * random.uniform(size=(n_rows, 1, 1)) ** 2
        return random.uniform(size=(n_rows, 1, self.rows.scores.shape[2])) >= rates

    def _batch_loss(
        self, seen: np.ndarray, labeled: np.ndarray, random: np.random.RandomState
    ) -> "torch.Tensor":
        """Estimate the objective without bias. Labelled rows, maybe rare, get their own batch."""
        plan, network = self.plan, self.network
        some, known = (
            rows if len(rows) <= plan.batch_size else random.choice(rows, plan.batch_size)
            for rows in (seen, labeled)
        )
        batch = np.concatenate([some, known])
        factors, rebuilt = self._forward(batch, self._draw_shown(len(batch), random))
        reconstruction = self._errors(some, factors[: len(some)], rebuilt[: len(some)])
        reconstruction = reconstruction * (len(seen) / len(some)) + plan.ridge * sum(
            value.square().sum() for name, value in network.items() if "coder" in name
        )
        supervision = self._label_loss(known, rebuilt[len(some) :]) * (len(labeled) / len(known))
        supervision = supervision + plan.alpha * network["weights"].square().sum()
        return plan.rho * reconstruction + (1 - plan.rho) * supervision

    @torch.no_grad()
    def _validation_loss(self, held_out: np.ndarray, shown: np.ndarray) -> float:
        rho, total = self.plan.rho, 0.0
        for part in chunks(len(held_out), self.rows.scores[0].size):
            rows = held_out[part]
            factors, rebuilt = self._forward(rows, shown[part])
            total += rho * self._errors(rows, factors, rebuilt).item()
            total += (1 - rho) * self._label_loss(rows, rebuilt).item()
        return total

    def _forward(self, rows: np.ndarray, shown: np.ndarray) -> tuple:
        scores, mask = self.tensor(self.rows.scores[rows]), self.rows.mask[rows] & shown
        factors = encode(self.network, scores, self.tensor(mask), torch.nn.functional.linear)
        return factors, decode(self.network, factors, torch.nn.functional.linear)

    def _errors(
        self, rows: np.ndarray, factors: "torch.Tensor", rebuilt: "torch.Tensor"
    ) -> "torch.Tensor":
        misses = _probabilities(self.tensor(self.rows.scores[rows])) - _probabilities(rebuilt)
        errors = (self.tensor(self.rows.confidence[rows]) * misses.square()).sum()
        return errors + self.plan.ridge * factors.square().sum()

    def _label_loss(self, rows: np.ndarray, rebuilt: "torch.Tensor") -> "torch.Tensor":
        labels = self.rows.labels
        scores = rebuilt @ self.network["weights"] + self.network["intercept"]
        losses = label_losses(scores, self.tensor(labels.codes[rows]).long(), labels)
        return self.tensor(labels.weights[rows]) @ losses


def _probabilities(scores: "torch.Tensor") -> "torch.Tensor":
    """Turn scores back into probabilities, up to a constant that cancels in differences."""
    n_layers = scores.shape[1]
    smoothed = scores.sigmoid() if n_layers == 1 else scores.softmax(dim=1)
    return smoothed * (1 + max(n_layers, 2) * SMOOTHING)
