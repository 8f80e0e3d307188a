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
    """This is the default combiner, but it asks every expert and keeps their predictions."""

    _shares_table = True

    def fit(self, predictions, y, **keywords):
        super().fit(predictions, y, **keywords).out_of_fold_ = predictions
        return self

    def _needed(self):
        return np.arange(self.n_features_in_)

    def _predict(self, predictions, inputs):
        self.test_predictions_ = predictions
        return super()._predict(predictions, inputs)


class RecordedPool:
    """Fits the default model once, and then scores other combiners on its experts."""

    def fit_and_predict(self, data):
        kind = ConsensusRegressor if data.task == "regression" else ConsensusClassifier
        model = kind(combiner=Recorder(), random_state=data.seed).fit(data.X, data.y)
        self.recorder, self.rows = model.combiner_, model.held_out_rows_
        return data.predict(model)

    def loss(self, data, combiner, experts=slice(None)):
        out_of_fold, test = self.recorder.out_of_fold_, self.recorder.test_predictions_
        combiner.fit(out_of_fold[:, experts], data.y[self.rows], inputs=data.X[self.rows])
        method = combiner.predict if data.task == "regression" else combiner.predict_proba
        return data.loss(method(test[:, experts], inputs=data.X_test))

    def losses(self, data):
        return {
            step: self.loss(data, new_combiner(data.task), absent != NAMES)
            for step, (new_combiner, absent) in STEPS.items()
        }
