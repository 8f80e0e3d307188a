"""Later dates and new subjects, beside CatBoost with MAPIE's intervals and a naive forecast."""

import time
import warnings

import catboost
import numpy as np
import pandas as pd
from mapie.regression import SplitConformalRegressor
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import train_test_split

import consensio
from benches.accuracy import shifted_tables
from benches.accuracy.models import cached, estimator

COVERAGE = 0.9


def covered(data, lower, upper):
    return float(np.mean((lower <= data.y_test) & (data.y_test <= upper)))


def ours(data, case, groups=None, **parameters):
    model = estimator(consensio, "Consensus", data)(random_state=0, **parameters)
    start = time.process_time()
    with warnings.catch_warnings(action="ignore", category=consensio.TableWarning):
        model.fit(data.X, data.y, groups=groups)
        seconds, loss = time.process_time() - start, data.loss(data.predict(model))
        regression = data.task == "regression"
        coverage = covered(data, *model.predict_interval(data.X_test)) if regression else np.nan
    claims = dict(zip(model.validation_.case, model.validation_.loss, strict=True))
    return loss, coverage, claims.get(case, model.held_out_loss_) / loss, seconds


def for_catboost(frame):
    """Dates become the calendar features that our models read."""
    frame = frame.copy()
    if "date" in frame:
        date = frame.pop("date")
        days = (date - pd.Timestamp("2000-01-01")).dt.days
        frame = frame.assign(days=days, day=date.dt.dayofyear, weekday=date.dt.dayofweek)
    names = list(frame.select_dtypes(exclude=["number", "bool"]))
    return frame.astype(dict.fromkeys(names, object)).fillna(dict.fromkeys(names, "?")), names


@cached
def catboost_with_mapie(data):
    """The loss of a fit to all rows, and the coverage of split conformal intervals."""
    (X, names), (X_test, _) = for_catboost(data.X), for_catboost(data.X_test)
    options = {"thread_count": 1, "verbose": False, "allow_writing_files": False}
    model = estimator(catboost, "CatBoost", data)(cat_features=names, random_seed=0, **options)
    if data.task != "regression":
        return data.loss(model.fit(X, data.y).predict_proba(X_test)), np.nan
    loss = data.loss(model.fit(X, data.y).predict(X_test))
    held = max(len(X) // 4, 11)
    X, X_held, y, y_held = train_test_split(X, data.y, test_size=held, random_state=0)
    # MAPIE probes a model with an array of floats, which CatBoost refuses. So it gets the answers.
    model.fit(X, y)
    held, test = (model.predict(rows)[:, None] for rows in (X_held, X_test))
    conformal = SplitConformalRegressor(LinearRegression().fit(held, held[:, 0]), COVERAGE)
    bounds = conformal.conformalize(held, y_held).predict_interval(test)[1]
    return loss, covered(data, *bounds[:, :, 0].T)


def seasonal_naive(data):
    """Each series' mean at the same time of its last year, or else at its last time."""
    if data.task != "regression":
        return np.nan
    name = "date" if "date" in data.X else "year"
    series = ("city", "station", "state", "country", "id", "firm")
    keys = [key for key in series if key in data.X and not data.X.duplicated([key, name]).any()]
    means = pd.Series(data.y, data.X.index).groupby([data.X[one] for one in (*keys, name)]).mean()
    past, wanted = means.rename("y").reset_index().sort_values(name), data.X_test[[*keys, name]]
    if name == "date":
        # Daily rows go back by whole weeks, to keep their weekday.
        daily = data.X.date.dt.day.nunique() > 1
        long = np.ptp(data.X.date) >= pd.Timedelta(days=364)
        period = pd.Timedelta(days=(364 if daily else 365.25) if long else 7)
        ahead = (wanted.date - data.X.date.max()) / period
        back = wanted.date - np.ceil(ahead - 0.01 * (not daily)) * period
        wanted = wanted.assign(date=back.astype(past.date.dtype))
    wanted = wanted.assign(row=np.arange(len(wanted))).sort_values(name)
    wanted, past = (one.astype(dict.fromkeys(keys, str)) for one in (wanted, past))
    found = pd.merge_asof(wanted, past, on=name, by=keys or None, direction="nearest")
    return data.loss(found.sort_values("row").y.to_numpy())


def compared(data, case, **others):
    """Losses and our time are over those of the ordinary model alone."""
    plain, plain_coverage, plain_claim, plain_seconds = ours(data, case, time=None, subject=None)
    loss, coverage, claim, seconds = ours(data, case)
    peer, peer_coverage = catboost_with_mapie(data)
    losses = {"ours": loss, "catboost": peer} | others
    return {("loss", name): one / plain for name, one in losses.items()} | {
        ("coverage", "ours"): coverage,
        ("coverage", "ordinary"): plain_coverage,
        ("coverage", "mapie"): peer_coverage,
        ("claimed / test", "ours"): claim,
        ("claimed / test", "ordinary"): plain_claim,
        ("time", "ours"): seconds / plain_seconds,
    }


def tabulated(sets, measure, names):
    found = {}
    for title, entries in zip(("tuned", "unseen"), sets, strict=True):
        rows = {name: measure(one) for name, one in entries.items() if not names or name in names}
        if rows:
            table = pd.DataFrame(rows).T
            found[title] = pd.concat([table, table.mean().to_frame("mean").T]).round(2)
    return found


def dates(names=None):
    """Later dates. Losses are over that of the ordinary model, which has time=None."""

    def measure(load):
        return compared(data := load(), "future", naive=seasonal_naive(data))

    return tabulated((shifted_tables.DATED, shifted_tables.UNSEEN_DATED), measure, names)


def subjects(names=None):
    """New subjects. Losses are over that of the ordinary model, which has subject=None."""

    def measure(entry):
        load, target, subject = entry
        data = shifted_tables.by_subject(load(), target, subject)
        by_hand = ours(data, "new_subject", data.X[subject], time=None)[0]
        return compared(data, "new_subject", groups=by_hand)

    return tabulated((shifted_tables.PANELS, shifted_tables.UNSEEN_PANELS), measure, names)


PARTS = dates, subjects
