"""What each part of the default Consensus estimator adds, from one fit of its experts."""

from unittest import mock

import numpy as np

from consensio import ConsensusClassifier, ConsensusRegressor, default_experts
from consensio.combiners import LocalStack, LogPool, Mean, WeightedMean


def constrained_stack(task):
    return WeightedMean(positive=True) if task == "regression" else LogPool()


NAMES = np.array([name for name, _ in default_experts("regression")])
#: The combiner, and the expert that it must do without.
STEPS = {
    "the plain mean": (lambda task: Mean(), ""),
    "a non-negative stack or log pool": (constrained_stack, ""),
    **{f"without {name}": (lambda task: LocalStack(), name) for name in NAMES},
}


class RecordedPool:
    """Fits the default model once, and then scores other combiners on its experts."""

    def fit_and_predict(self, data):
        kind = ConsensusRegressor if data.task == "regression" else ConsensusClassifier
        with mock.patch.object(LocalStack, "fit", autospec=True, side_effect=LocalStack.fit) as fit:
            model = kind(random_state=data.seed).fit(data.X, data.y)
        self.out_of_fold, self.rows = fit.call_args_list[0].args[1], model.held_out_rows_
        self.test = model._ensemble.experts.predict(model._model.read(data.X_test))
        return data.predict(model)

    def loss(self, data, combiner, experts=slice(None)):
        out_of_fold, test = self.out_of_fold, self.test
        combiner.fit(out_of_fold[:, experts], data.y[self.rows], inputs=data.X[self.rows])
        method = combiner.predict if data.task == "regression" else combiner.predict_proba
        return data.loss(method(test[:, experts], inputs=data.X_test))

    def losses(self, data):
        return {
            step: self.loss(data, new_combiner(data.task), absent != NAMES)
            for step, (new_combiner, absent) in STEPS.items()
        }
