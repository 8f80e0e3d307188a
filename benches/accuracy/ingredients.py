"""What each part of the default Consensus estimator adds, from one fit of its experts."""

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


class Recorder(LocalStack):
    """The default combiner, keeping the predictions that it is given, of every expert."""

    _shares_table = True

    def fit(self, predictions, y, **keywords):
        super().fit(predictions, y, **keywords).held_out_ = predictions
        return self

    def _needed(self):
        return np.arange(self.n_features_in_)

    def _predict(self, predictions, inputs):
        self.asked_ = predictions
        return super()._predict(predictions, inputs)


class RecordedPool:
    def fit_and_predict(self, data):
        kind = ConsensusRegressor if data.task == "regression" else ConsensusClassifier
        model = kind(combiner=Recorder(), random_state=data.seed).fit(data.X, data.y)
        self.recorder, self.rows = model.combiner_, model.held_out_rows_
        return data.predict(model)

    def losses(self, data):
        losses = {}
        for step, (new_combiner, absent) in STEPS.items():
            experts, combiner = absent != NAMES, new_combiner(data.task)
            held_out = self.recorder.held_out_[:, experts]
            combiner.fit(held_out, data.y[self.rows], inputs=data.X[self.rows])
            method = combiner.predict if data.task == "regression" else combiner.predict_proba
            losses[step] = data.loss(method(self.recorder.asked_[:, experts], inputs=data.X_test))
        return losses
