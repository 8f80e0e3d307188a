import io

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB

import consensio
from consensio import plot
from consensio.combiners import Cobra, FactorPool, MixCobra

# The first is not valid mathematics, and the second is.
NAMES = ["$\\cost_{ <b>$", "$5 < x$"]
random = np.random.default_rng(0)
FRAME = pd.DataFrame(random.exponential(size=(120, 2)), columns=NAMES)
y = FRAME.to_numpy() @ [3, -1] + random.normal(0, 0.5, 120)
LABELS = np.array(["$a_$", "$b_$", "$c_$"])[np.digitize(y, [0.5, 3])]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def drawn_text(display):
    svg = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        display.figure_.savefig(svg, format="svg")
    return svg.getvalue().replace("&lt;", "<").replace("&gt;", ">")


def regressor(combiner):
    experts = list(zip(NAMES, [Ridge(1e3), Ridge()], strict=True))
    return consensio.ConsensusRegressor(experts, combiner=combiner, random_state=0).fit(FRAME, y)


def classifier(combiner):
    experts = list(zip(NAMES, [GaussianNB(), LogisticRegression()], strict=True))
    model = consensio.ConsensusClassifier(experts, combiner=combiner, random_state=0)
    return model.fit(FRAME, LABELS)


@pytest.mark.parametrize("combiner", ["weighted_mean", "stacking"])
def test_experts_are_drawn_best_first(combiner):
    model = regressor(combiner)
    display = plot.ExpertDisplay.from_estimator(model)
    assert display.names == NAMES[::-1]
    np.testing.assert_array_equal(display.ax_.lines[0].get_xdata(), model.summary().loss[[1, 0]])
    assert all(name in drawn_text(display) for name in NAMES)


def test_the_experts_axis_names_the_loss():
    model = regressor("mean").set_params(loss="absolute_error").fit(FRAME, y)
    assert "mean absolute error" in plot.ExpertDisplay.from_estimator(model).ax_.get_xlabel()


def test_the_bandwidth_curve_marks_its_minimum():
    display = plot.BandwidthDisplay.from_estimator(regressor("cobra"))
    curve, mark = display.ax_.lines
    assert mark.get_xdata()[0] == curve.get_xdata()[curve.get_ydata().argmin()]


@pytest.mark.filterwarnings("ignore:The best beta")
def test_the_surface_has_alpha_across_and_beta_up():
    model = regressor(MixCobra(alpha=[0, 1, 10], beta=[0.1, 1, 10, 100]))
    ax = plot.BandwidthDisplay.from_estimator(model).ax_
    surface, (across, up) = ax.images[0].get_array(), ax.lines[0].get_xydata()[0]
    assert surface.shape == (4, 3)
    assert surface[round(up), round(across)] == surface.min()


@pytest.mark.slow
@pytest.mark.parametrize("divergence", ["euclidean", "gkl", "is"])
def test_rows_lie_in_their_clusters_regions(divergence):
    model = consensio.BregmanKMeans(4, divergence=divergence, random_state=0).fit(FRAME)
    display = plot.ClusterDisplay.from_estimator(model, FRAME)
    cells = ((FRAME - FRAME.min()) / np.ptp(FRAME, axis=0) * 399).round().astype(int).to_numpy()
    assert (display.regions[cells[:, 1], cells[:, 0]] == model.labels_).mean() > 0.95
    assert all(name in drawn_text(display) for name in NAMES)


def test_intervals_show_their_misses():
    model, ax = regressor("mean"), pyplot.subplots()[1]
    lower, upper = model.predict_interval(FRAME, 0.8)
    assert plot.IntervalDisplay.from_estimator(model, FRAME, y, coverage=0.8, ax=ax).ax_ is ax
    np.testing.assert_array_equal(ax.lines[-1].get_ydata(), y[(y < lower) | (y > upper)])


def test_column_bars_add_up_to_the_prediction():
    wide = pd.concat([FRAME, pd.DataFrame(random.random((120, 15))).add_prefix("x")], axis=1)
    model = consensio.KFCBoostRegressor(max_iter=20, random_state=0).fit(wide, y)
    display = plot.ExplanationDisplay.from_estimator(model, wide, row=7)
    total = sum(bar.get_width() for bar in display.ax_.patches) + model.explain(wide).baseline
    assert total == pytest.approx(model.predict(wide)[7], rel=1e-5)
    assert NAMES[0] in drawn_text(display)


def test_a_classifiers_explanation_names_its_class():
    model = consensio.KFCClassifier(n_draws=1, random_state=0).fit(FRAME, LABELS)
    display = plot.ExplanationDisplay.from_estimator(model, FRAME, row=3)
    assert f"logit of {model.predict(FRAME)[3]}" in drawn_text(display)


def test_a_kernel_explanation_shows_training_rows():
    predictions = FRAME.to_numpy()
    cobra = Cobra(bandwidth=100).fit(predictions, y)
    assert plot.ExplanationDisplay.from_estimator(cobra, predictions, row=9).names[0].endswith(" 9")


@pytest.mark.slow
@pytest.mark.parametrize("combiner", ["cf", "factor_pool"])
def test_trust_is_drawn_by_expert(combiner):
    model = classifier(combiner)
    heat_map = plot.ConfidenceDisplay.from_estimator(model, FRAME)
    np.testing.assert_array_equal(heat_map.ax_.images[0].get_array(), model.trust(FRAME).T)
    bars = plot.ExplanationDisplay.from_estimator(model, FRAME, row=5)
    np.testing.assert_allclose(bars.values, heat_map.trust[5])
    assert all(name in drawn_text(display) for name in NAMES for display in (heat_map, bars))
    curve = plot.LossCurveDisplay.from_estimator(model).ax_.lines[0]
    np.testing.assert_array_equal(curve.get_ydata(), model.combiner_.loss_curve_)


def test_the_wrong_model_is_told_which_would_do():
    with pytest.raises(TypeError, match="Cobra or MixCobra"):
        plot.BandwidthDisplay.from_estimator(regressor("mean"))
    with pytest.raises(TypeError, match="kernel or factor"):
        plot.ExplanationDisplay.from_estimator(regressor("mean"), FRAME, kind="neighbors")
    with pytest.raises(NotFittedError):
        plot.LossCurveDisplay.from_estimator(FactorPool())
    with pytest.raises(ValueError, match="2 columns"):
        plot.ClusterDisplay.from_estimator(consensio.BregmanKMeans(2).fit(np.eye(3)), np.eye(3))


def test_an_ensemble_is_explained_by_its_columns_and_their_values():
    model = regressor("cobra")
    display = plot.ExplanationDisplay.from_estimator(model, FRAME, row=2)
    np.testing.assert_allclose(display.values, model.explain(FRAME[2:3]).contributions[0])
    assert f"{NAMES[0]} = {FRAME.iloc[2, 0]:.6g}" in drawn_text(display)
    rows = plot.ExplanationDisplay.from_estimator(model, FRAME, kind="neighbors")
    assert rows.names[0].startswith("training row")


def test_importances_and_effects_are_those_of_the_model():
    table = FRAME.assign(level=[f"$level_{row % 20}$" for row in range(len(FRAME))])
    model = consensio.KFCBoostClassifier(max_iter=5, random_state=0).fit(table, LABELS)
    bars = plot.ImportanceDisplay.from_estimator(model, n_columns=2).ax_.patches
    assert bars[0].get_width() == model.feature_importances_.max()
    assert sum(bar.get_width() for bar in bars) == pytest.approx(1)
    expected, target = model.explain(table).contributions[:, :, 1], model.classes_[1]
    numbers = plot.EffectDisplay.from_estimator(model, table, 0, target=target)
    np.testing.assert_array_equal(
        numbers.ax_.lines[1].get_data(), [FRAME.iloc[:, 0], expected[:, 0]]
    )
    levels = plot.EffectDisplay.from_estimator(model, table, "level", target=target)
    np.testing.assert_array_equal(levels.contributions, expected[:, -1])
    assert "$level_0$" in drawn_text(levels) and "8 more" in drawn_text(levels)
    with pytest.raises(ValueError, match="target must be"):
        plot.EffectDisplay.from_estimator(model, table, 0)
    with pytest.raises(ValueError, match="not a column"):
        plot.EffectDisplay.from_estimator(model, table, "other", target=target)
