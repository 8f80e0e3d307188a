"""From the parameters `loss`, `quantile` and `power` to a loss."""

from consensio._core import check_choice, check_fraction, check_number
from consensio._loss._base import Loss
from consensio._loss._likelihoods import SquaredError, Tweedie
from consensio._loss._robust import AbsoluteError, Huber, Pinball

_WITHOUT_PARAMETERS = {
    "squared_error": SquaredError(),
    "absolute_error": AbsoluteError(),
    "huber": Huber(),
    "poisson": Tweedie(1.0),
    "gamma": Tweedie(2.0),
}
LOSSES = (*_WITHOUT_PARAMETERS, "quantile", "tweedie")


def regression_loss(name: str, quantile: float = 0.5, power: float = 1.5) -> Loss:
    """The named loss. Only `"quantile"` reads `quantile`, and only `"tweedie"` reads `power`."""
    check_choice("loss", name, LOSSES)
    if name == "tweedie":
        return Tweedie(check_number("power", power, 1, 2))
    if name == "quantile":
        return Pinball(check_fraction("quantile", quantile))
    return _WITHOUT_PARAMETERS[name]
