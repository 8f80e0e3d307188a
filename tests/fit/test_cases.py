"""Later dates, new subjects and duplicates, on simulated tables whose truth is known."""

import io
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import KFold, TimeSeriesSplit

import consensio
from consensio import (
    ConsensusRegressor,
    KFCBoostClassifier,
    KFCBoostRegressor,
    KFCKernelRegressor,
    KFCRegressor,
    TableWarning,
)
from consensio._fit import future
from consensio._learn.trends import History, Trend
from tests.io.models import as_file


def boost(**parameters):
    return KFCBoostRegressor(learning_rate=0.2, n_iter_no_change=15, random_state=0, **parameters)


def small_pool(**parameters):
    model = ConsensusRegressor(random_state=0, **parameters)
    return model.set_params(kernel="drop", boosting="drop", kfc_boost=boost())


def coverage(model, X, y):
    lower, upper = model.predict_interval(X)
    return np.mean((lower <= y) & (y <= upper))


def claim(model, case):
    return model.validation_.loss[model.validation_.case.index(case)]


def panel(people, years=range(2010, 2018), growth=0.0, seed=0):
    """Each person has an effect that no column explains, and a height to be recognised by."""
    random = np.random.default_rng(seed)
    X = pd.DataFrame([(one, year) for one in people for year in years], columns=["n", "year"])
    effect, height = np.random.default_rng(1).normal(size=(2, 1000))[:, X.n]
    X = X.assign(person=[f"Person{n}@mail.org" for n in X.pop("n")], height=height)
    X["dose"] = random.normal(size=len(X))
    y = X.dose + effect + growth * (X.year - 2010) + random.normal(0, 0.3, len(X))
    return X, y.to_numpy()


def shops(days, seed=0):
    """Three shops of different sizes, with a weekly pattern and compound growth."""
    random = np.random.default_rng(seed)
    day, shop = np.repeat(days, 3), np.tile([0, 1, 2], len(days))
    X = pd.DataFrame({"date": np.datetime64("2020-01-01") + day, "shop": np.array([*"abc"])[shop]})
    mean = 100 * 3.0**shop * np.exp(day / 300) * (1 + 0.3 * (day % 7 == 3))
    return X, mean * random.lognormal(0, 0.05, len(X))


KNOWN, NEW = panel(range(80)), panel(range(100, 400), years=[2012, 2015])
PAST, LATER = shops(np.arange(300)), shops(np.arange(300, 340))


@pytest.fixture(scope="module")
def both():
    return small_pool().fit(*panel(range(60), growth=0.4))


def mixed_rows():
    parts = (panel(people, [2012, 2019], 0.4) for people in (range(3), range(500, 503)))
    return pd.concat([X for X, _ in parts], ignore_index=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model", [small_pool(), boost(), KFCRegressor(n_draws=1), KFCKernelRegressor()], ids=type
)
def test_new_subjects_get_honest_intervals(model):
    model.set_params(random_state=0).fit(*KNOWN)
    assert (model.subject_, model.time_) == ("person", None)
    assert 0.82 < coverage(model, *NEW) < 0.96
    error = root_mean_squared_error(NEW[1], model.predict(NEW[0]))
    assert claim(model, "new_subject") == pytest.approx(error, rel=0.2)
    assert claim(model, "shuffled") == model.held_out_loss_ < 0.75 * error


@pytest.mark.slow
@pytest.mark.parametrize("model", [small_pool(), boost(), KFCRegressor(n_draws=1)], ids=type)
def test_later_dates_follow_the_trend(model):
    model.set_params(random_state=0).fit(*PAST)
    assert (model.time_, model.subject_) == ("date", None)
    assert np.mean(model.predict(LATER[0])) == pytest.approx(np.mean(LATER[1]), rel=0.04)
    assert coverage(model, *LATER) > 0.85
    far = LATER[0].assign(date=LATER[0].date + pd.Timedelta(days=7 * 5000))
    assert (model.predict(far) < 5 * model.predict(LATER[0])).all()
    assert (np.diff(model.predict_interval(far), axis=0) > 0).all()


@pytest.mark.slow
def test_a_row_may_be_both_later_and_new(both):
    assert (both.time_, both.subject_) == ("year", "person")
    assert both.validation_.case == ["shuffled", "new_subject", "future"]
    X, y = panel(range(100, 400), [2018], 0.4)
    assert abs(np.mean(both.predict(X) - y)) < 0.35
    assert 0.85 < coverage(both, X, y) < 0.99


def test_ordinary_rows_get_the_same_answers_whatever_is_found(both):
    X, _ = panel(range(60), [2011, 2017], seed=5)
    plain = small_pool(time=None, subject=None).fit(*panel(range(60), growth=0.4))
    assert_array_equal(both.predict_quantiles(X), plain.predict_quantiles(X))
    assert_array_equal(both.predict(X.assign(person=X.person.str.upper())), plain.predict(X))


def test_an_answer_depends_on_neither_its_batch_nor_its_container(both):
    X = mixed_rows()
    expected = both.predict_quantiles(X)
    for rows in pl.DataFrame(X.to_dict("list")), X.to_dict("records"), X[X.columns[::-1]]:
        assert_array_equal(both.predict_quantiles(rows), expected)
    assert_array_equal([both.predict_quantiles([row])[0] for row in X.to_dict("records")], expected)
    assert (np.diff(both.predict_quantiles(X, np.linspace(0.02, 0.98, 25))) >= 0).all()


def test_reasons_add_up_in_every_case(both):
    for model, X in (both, mixed_rows()), (boost().fit(*PAST), shops(np.arange(297, 303))[0]):
        why = model.explain(X)
        assert_allclose(why.baseline + why.contributions.sum(axis=1), model.predict(X))
    date, shop = why.contributions[-3:].T
    assert shop[0] < shop[1] < 0 < shop[2]
    assert np.abs(date).max() < shop[2]


def test_a_file_keeps_every_case_and_no_subject(both, tmp_path):
    consensio.save(both.prune(), tmp_path / "model")
    loaded = consensio.load(tmp_path / "model")
    assert_array_equal(loaded.predict_quantiles(mixed_rows()), both.predict_quantiles(mixed_rows()))
    assert repr(loaded.validation_) == repr(both.validation_)
    assert b"mail.org" not in as_file(both).lower()


def test_the_summary_and_the_progress_say_what_was_found(both, capsys):
    assert "On new subjects (any 'person' that fit never saw), expect" in repr(both.summary())
    assert len(pd.DataFrame(both.summary())) == 5
    boost(verbose=True).fit(*PAST)
    assert "On later dates (any 'date' after" in capsys.readouterr().err


@pytest.mark.parametrize(("named", "case"), [("time", "future"), ("subject", "new_subject")])
def test_a_named_column_chooses_the_held_out_loss(named, case):
    X, y = panel(range(40), growth=0.4)
    model = boost(**{named: {"time": "year", "subject": "person"}[named]}).fit(X, y)
    error = root_mean_squared_error(y[model.held_out_rows_], model.held_out_predictions_)
    assert model.held_out_loss_ == claim(model, case) == pytest.approx(error)
    row = model.validation_.case.index(case)
    assert model.validation_.baseline_loss[row] == pytest.approx(y[model.held_out_rows_].std())


def test_the_standard_error_is_that_of_a_mean_of_squares():
    random = np.random.default_rng(0)
    model = boost().fit(random.normal(size=(2000, 2)), random.normal(size=2000))
    assert model.validation_.standard_error[0] == pytest.approx(1 / np.sqrt(2 * 2000), rel=0.4)


def test_groups_by_name_are_no_feature():
    X, y = KNOWN
    named = boost().fit(X, y, groups="person")
    given = boost().fit(X.drop(columns="person"), y, groups=pd.factorize(X.person)[0])
    assert (named.validation_.case, named.subject_, named.columns) == (["new_subject"], None, None)
    assert named.columns_.kind[1] == "drop"
    assert named.held_out_loss_ == pytest.approx(given.held_out_loss_, rel=0.1)
    assert 0.82 < coverage(named, NEW[0].drop(columns="person"), NEW[1]) < 0.96


@pytest.mark.slow
def test_named_columns_work_with_the_users_experts_and_splits():
    X, y = panel(range(40), growth=0.4)
    X["person"] = pd.factorize(X.person)[0]
    model = ConsensusRegressor([("ridge", Ridge())], cv=KFold(3, shuffle=True), random_state=0)
    assert model.fit(X, y).validation_.case == ["shuffled"]
    model.set_params(time="year", subject="person").fit(X, y)
    later = X.assign(year=X.year + 8)[X.year == 2010]
    # Ridge follows the trend already, so it must not be added again.
    assert np.mean(model.predict(later)) == pytest.approx(y[X.year == 2010].mean() + 3.2, abs=0.3)


def test_a_birth_date_and_a_town_change_no_answer():
    random = np.random.default_rng(0)
    days, town = random.integers(0, 20_000, 1500), random.integers(0, 40, 1500)
    y = days / 5000 + random.normal(size=40)[town] + random.normal(0, 0.3, 1500)
    for name in "birth_date", "d":
        X = pd.DataFrame({name: np.datetime64("1950-01-01") + days, "town": town.astype(str)})
        X["town"] = "town " + X.town
        found, plain = (
            boost(time=one, subject=one).fit(X[:900], y[:900]) for one in ("auto", None)
        )
        assert_array_equal(found.predict(X[900:]), plain.predict(X[900:]))


@pytest.mark.slow
def test_a_constraint_holds_on_later_dates():
    X, y = panel(range(40), growth=0.4)
    model = small_pool(monotonic_cst={"dose": 1}).fit(X, y)
    grid = pd.concat([X[:1]] * 30).assign(year=2019, dose=np.linspace(-3, 3, 30))
    assert model.time_ == "year"
    assert (np.diff(model.predict(grid)) >= 0).all()
    assert small_pool(monotonic_cst={"year": 1}).fit(X, y).time_ is None


def test_classes_are_calibrated_on_new_subjects_and_later_dates():
    (X, y), (X_new, y_new) = panel(range(80), growth=0.2), panel(range(100, 500), [2014], 0.2)
    model = KFCBoostClassifier(learning_rate=0.2, random_state=0, time="year").fit(X, y > 0.8)
    for case, (rows, truth) in {
        "new_subject": (X_new, y_new),
        "future": panel(range(80), [2018], 0.2, seed=3),
    }.items():
        probabilities = model.predict_proba(rows)
        assert log_loss(truth > 0.8, probabilities) < 1.25 * claim(model, case)
        assert_allclose(model.decision_function(rows), np.diff(np.log(probabilities))[:, 0])
        assert_array_equal(model.predict(rows), probabilities[:, 1] > 0.5)


def test_a_backtest_counts_no_class_after_its_origin_where_dates_are_uneven(monkeypatch):
    days = np.repeat([*range(36), 1000, 2000, 3000, 4000], 20)
    X = pd.DataFrame({"x": np.random.default_rng(0).normal(size=len(days))})
    X["date"] = pd.Timestamp("2001-01-01") + pd.to_timedelta(days, "D")
    counted, tempering = [], future.Tempering
    monkeypatch.setattr(future, "Tempering", lambda *a: counted.append(a[1]) or tempering(*a))
    KFCBoostClassifier(max_iter=5, time="date", random_state=0).fit(X, (days > 36) | (X.x > 1))
    *backtested, final = counted
    assert max(one[1] for one in backtested) < 0.25 < 0.75 < final[1]


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["quantile", "poisson", "huber"])
def test_a_forecast_follows_the_loss(loss):
    predicted = boost(loss=loss, quantile=0.9).fit(*PAST).predict(LATER[0][:45])
    below = np.mean(LATER[1][:45] <= predicted)
    assert below > 0.7 if loss == "quantile" else 0.15 < below < 0.75


@pytest.mark.slow
def test_forward_splits_do_no_worse_than_holding_the_last_level():
    forward = small_pool(cv=TimeSeriesSplit(5)).fit(*PAST)
    errors = [
        root_mean_squared_error(LATER[1], model.predict(LATER[0]))
        for model in (forward, small_pool(time=None).fit(*PAST))
    ]
    assert (forward.validation_.case, forward.time_) == (["future"], None)
    assert errors[0] < 1.05 * errors[1]


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"time": "when"}, "time names 'when', which X lacks"),
        ({"time": "person"}, "neither dates nor numbers"),
        ({"time": "year", "subject": "year"}, "both name"),
        ({"subject": "person", "columns": {"person": "drop"}}, "groups in fit"),
        ({"time": "year", "monotonic_cst": {"year": 1}}, "monotonic_cst"),
        ({"time": "one"}, "three different times"),
        ({"subject": "one"}, "only one value"),
    ],
)
def test_a_column_that_cannot_serve_is_refused_by_name(parameters, message):
    X, y = panel(range(10))
    with pytest.raises(ValueError, match=message):
        small_pool(**parameters).fit(X.assign(one=1), y)


def test_a_placeholder_date_does_not_hide_the_future():
    X = PAST[0].assign(date=PAST[0].date.dt.strftime("%d.%m.%Y"))
    X.loc[[5, 9], "date"], X.loc[7, "date"] = ["31.12.2099", "01.01.2022"], None
    with pytest.warns(TableWarning, match="2 row.*such as row 5 lie long after"):
        model = boost().fit(X, PAST[1])
    later = pd.read_csv(io.StringIO(LATER[0].to_csv(index=False)))
    assert np.mean(model.predict(later)) == pytest.approx(LATER[1].mean(), rel=0.05)


def test_a_trend_goes_on_past_new_year():
    days, random = np.arange(395), np.random.default_rng(0)
    X = pd.DataFrame({"date": np.datetime64("2022-01-01") + days, "x": random.normal(size=395)})
    y = 100 + 0.3 * days + X.x + random.normal(size=395)
    model = small_pool().fit(X[:365], y[:365])
    assert root_mean_squared_error(y[365:], model.predict(X[365:])) < 3
    assert coverage(model, X[365:], y[365:]) > 0.8


def test_a_run_of_dates_after_a_pause_is_no_slip():
    days = np.r_[np.arange(200), 1500 + np.arange(18)]
    X = pd.DataFrame({"date": np.datetime64("2019-01-01") + days})
    y = np.where(days > 200, 30, 10) + np.random.default_rng(0).normal(0, 0.3, 218)
    assert boost(time="date").fit(X, y).predict(X[-10:]) == pytest.approx(30, abs=1)


@pytest.mark.parametrize("packed", [False, True])
def test_months_refine_a_year(packed):
    months = np.arange(70)
    X = pd.DataFrame({"year": 2018 + months // 12, "month": 1 + months % 12})
    X = pd.DataFrame({"period": 100 * X.year + X.month}) if packed else X
    y = 100 + 2 * months + np.random.default_rng(0).normal(size=70)
    model = boost().fit(X[:62], y[:62])
    assert model.time_ == X.columns[0]
    assert root_mean_squared_error(y[62:], model.predict(X[62:])) < 4


def test_an_expert_that_reads_the_table_itself_keeps_no_subject():
    experts = [("shared", boost()), ("own", boost(columns={"dose": "drop"}))]
    with warnings.catch_warnings(action="error"):
        model = ConsensusRegressor(experts, subject="person", time=None, cv=2).fit(*KNOWN)
    assert b"person7@" not in as_file(model._holding(replace(model._model, examples=None))).lower()


@pytest.mark.parametrize("multiplies", [False, True])
def test_slopes_match_a_weighted_regression(multiplies):
    from sklearn.linear_model import LinearRegression, PoissonRegressor

    times = np.linspace(-1, 0, 60)
    y = np.random.default_rng(0).poisson(50 * np.exp(times)).astype(float)
    ones = np.ones((60, 1))
    arguments = times, np.zeros(60, int), 1, y[:, None], ones * multiplies, ones[:, 0]
    slope = History.of(*arguments, multiplies=multiplies).slopes(Trend(0.2, False, True)).item()
    peer = PoissonRegressor(alpha=0) if multiplies else LinearRegression()
    expected = peer.fit(times[:, None], y, np.exp(times / 0.2)).coef_[0]
    # The ridge costs about a hundredth.
    assert 0.975 * expected < slope < expected


def recurring(n_rows, seed):
    """Inputs that recur, each with an effect that no smooth model could learn."""
    random = np.random.default_rng(seed)
    inputs, effects = np.split(np.random.default_rng(9).normal(size=(400, 5)), [4], axis=1)
    rows = random.integers(400, size=n_rows)
    return inputs[rows], inputs[rows, 0] + effects[rows, 0] + random.normal(0, 0.2, n_rows)


def test_a_duplicate_is_answered_from_its_matches():
    (X, y), (X_new, y_new) = recurring(800, 0), recurring(600, 1)
    model = boost().fit(X, y)
    plain, m = model._holding(model._model.rest), model._model.cases[0].prior_weight
    matches = (X_new[:, None] == X).all(axis=2)
    expected = (matches @ y + m * plain.predict(X_new)) / (matches.sum(axis=1) + m)
    assert_allclose(model.predict(X_new), expected)
    assert_allclose(model.predict(X_new.astype(np.float32)), expected, atol=1e-3)
    known = matches.any(axis=1)
    assert 0.85 < coverage(model, X_new[known], y_new[known]) < 0.96
    why = model.explain(X_new[:5])
    assert_allclose(why.baseline + why.contributions.sum(axis=1), expected[:5])
    for other in boost(cv=KFold(3)), boost(loss="absolute_error"), KFCRegressor(n_draws=1):
        assert other.fit(X, y).validation_.case == ["shuffled"]


@pytest.mark.slow
@pytest.mark.parametrize("disguise", ["ticket", "order_id", "counter", "jitter", "float32"])
def test_disguised_duplicates_leave_intervals_honest(disguise):
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(1300, 3)), columns=[*"abc"])
    y = X.a.to_numpy() + random.normal(size=1300)
    twice, new = pd.concat([X[:300]] * 2, ignore_index=True), X[300:]
    if disguise == "jitter":
        twice += random.normal(0, 1e-6, twice.shape)
    elif disguise == "float32":
        twice[300:] = twice[300:].astype(np.float32).astype(float)
    else:
        labels = random.permutation(600)
        twice[disguise] = [f"T{one}" for one in labels] if disguise == "ticket" else labels
        new = new.assign(**{disguise: 7})
    with warnings.catch_warnings(action="ignore", category=TableWarning):
        model = KFCKernelRegressor(random_state=0).fit(twice, np.tile(y[:300], 2))
    assert 0.85 < coverage(model, new, y[300:]) < 0.95


def test_columns_that_give_the_target_away_are_named():
    random = np.random.default_rng(0)
    X = pd.DataFrame({"x": random.normal(size=200)})
    y = np.sort(random.normal(size=200))
    for model, name, values, target, message in [
        (boost(), "cents", (100 * y + 3).round(2), y, "'cents' is the target"),
        (KFCBoostClassifier(), "word", np.where(y > 0, "up", "down"), y > 0, "'word' is the"),
        (boost(), "position", np.arange(200), y, "'position' numbers the rows"),
        (boost(), "rownames", np.arange(200), y, "'rownames' was dropped"),
        (boost(), "CustomerID", 7 * np.arange(200.0), y, "'CustomerID' was dropped"),
    ]:
        with pytest.warns(TableWarning, match=message):
            model.fit(X.assign(**{name: values}), target)
    with warnings.catch_warnings(action="error"):
        boost().fit(X.assign(position=random.permutation(200), paid=y + X.x / 10), y)


@pytest.mark.slow
@pytest.mark.parametrize("model", [KFCBoostClassifier(), consensio.KFCClassifier()], ids=type)
def test_wide_noise_is_not_taken_for_signal(model):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(120, 600)), random.integers(2, size=120)
    assert model.set_params(random_state=0).fit(X, y).held_out_loss_ > 0.66
