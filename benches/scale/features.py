"""What follows a fit, at a usual size and at ten times it: `python -m benches.scale.features`."""

import time
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.datasets import make_friedman1
from threadpoolctl import threadpool_limits

import consensio
from benches.speed.exported import feeds, session_of, time_ratio
from benches.speed.harness import with_peak_memory
from consensio.plot import EffectDisplay


def cost(job):
    start = time.process_time()
    megabytes = with_peak_memory(job)[1]
    return f"{time.process_time() - start:.2f} s, {megabytes:.0f} MB"


def main():
    X, y = make_friedman1(110_000, 50, noise=1, random_state=0)
    X, y = pd.DataFrame(X).add_prefix("x"), y > np.quantile(y, 0.9)
    model = consensio.ConsensusClassifier(decision="f1", random_state=0)
    model.fit(X[100_000:], y[100_000:])
    session = session_of(consensio.to_onnx(model))
    jobs = {
        "predict_set": lambda X, y: model.predict_set(X),
        "check": lambda X, y: model.check(X),
        "report": lambda X, y: consensio.report(model, X, y),
        "EffectDisplay": lambda X, y: EffectDisplay.from_estimator(model, X, "x0"),
        "onnxruntime": lambda X, y: session.run(None, feeds(model, session, X)),
    }
    for name, job in jobs.items():
        costs = (cost(lambda n=n, job=job: job(X[:n], y[:n])) for n in (10_000, 100_000))
        print(name, *costs, sep=" | ", flush=True)
    unscreened = model._holding(replace(model._fitted, profiles=None))
    ratio = time_ratio(lambda: model.predict(X[:200]), lambda: unscreened.predict(X[:200]), 50)
    print(f"Looking for broken columns makes 200 rows take {ratio:.3f} times as long.")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
