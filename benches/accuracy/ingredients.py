"""What each part of the default Consensus estimator adds, from one fit of its experts."""

from consensio import ConsensusClassifier, ConsensusRegressor
from consensio.combiners import LocalStack, LogPool, Mean, Stacking, WeightedMean


def constrained_stack(task):
    return WeightedMean(positive=True) if task == "regression" else LogPool()


#: The combiner, and whether it may use the last expert, KFCBoost.
STEPS = {
    "our five standard experts, averaged": (lambda task: Mean(), False),
    "linear or logistic stacking": (lambda task: Stacking(), False),
    "non-negative stack or log pool": (constrained_stack, False),
    "KFCBoost as an expert": (constrained_stack, True),
    "the kernel step and matrix scaling": (lambda task: LocalStack(random_state=0), True),
}


class Recorder(LocalStack):
    """The default combiner, keeping the predictions that it is given."""

    def fit(self, predictions, y, **keywords):
        super().fit(predictions, y, **keywords).held_out_ = predictions
        return self

    def _predict(self, predictions, inputs):
        self.asked_ = predictions
        return super()._predict(predictions, inputs)


class RecordedPool:
    def fit_and_predict(self, data):
        kind = ConsensusRegressor if data.task == "regression" else ConsensusClassifier
        model = kind(combiner=Recorder(), random_state=data.seed).fit(data.X, data.y)
        self.recorder = model.combiner_
        return data.predict(model)

    def losses(self, data):
        losses = {}
        for step, (new_combiner, with_last) in STEPS.items():
            experts = slice(None if with_last else -1)
            combiner = new_combiner(data.task)
            combiner.fit(self.recorder.held_out_[:, experts], data.y, inputs=data.X)
            method = combiner.predict if data.task == "regression" else combiner.predict_proba
            losses[step] = data.loss(method(self.recorder.asked_[:, experts], inputs=data.X_test))
        return losses
