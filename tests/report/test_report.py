"""The report says what is true, keeps text as text, and fits wide and narrow screens."""

import html
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score, root_mean_squared_error

import consensio
from consensio._core.results import figure
from tests.io.models import LABELS, VALUES, X, as_file, from_file
from tests.io.test_released import RECORDS

pytestmark = pytest.mark.filterwarnings("ignore::consensio.TableWarning")
TRAP = "</td><script>document.title='run'</script><img src=x onerror=alert(1)>{{7*7}}"
BROWSER = shutil.which("chromium") or shutil.which("chromium-browser")

random = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        TRAP: random.choice([TRAP, "plain", "x" * 300], 900),
        "size": random.uniform(1, 9, 900),
        "sold": pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(900, size=900), "D"),
        "mail": [f"user{row}@example.org" for row in range(900)],
    }
)
NOISE = random.normal(size=900) * np.where(TABLE[TRAP] == "plain", 3, 0.3)
PRICE = (2 * TABLE["size"] + 4 * (TABLE[TRAP] == TRAP) + NOISE).rename("price")
DEAR = pd.Series(np.where(PRICE > 15, TRAP, "0 cheap"), name=TRAP)


def boost(y, **parameters):
    kind = consensio.KFCBoostRegressor if y is PRICE else consensio.KFCBoostClassifier
    return kind(max_iter=40, random_state=0, **parameters).fit(TABLE[:600], y[:600])


def page_of(*arguments):
    return consensio.report(*arguments)._repr_html_()


def text_of(page):
    return " ".join(html.unescape(re.sub(r"(?s)<style>.*?</style>|<[^>]*>", " ", page)).split())


def test_a_regressions_figures_are_the_models():
    model, (X_test, y) = boost(PRICE), (TABLE[600:], PRICE[600:])
    page = page_of(model, X_test, y)
    text, (lower, upper) = text_of(page), model.predict_interval(X_test)
    assert figure(model.held_out_loss_) in text
    assert figure(root_mean_squared_error(y, model.predict(X_test))) in text
    assert f"intervals cover {((lower <= y) & (y <= upper)).mean():.1%}" in text
    assert "“mail” was dropped" in text and "example.org" not in text
    assert f"Loss elsewhere {TRAP} plain {(X_test[TRAP] == 'plain').sum()} " in text
    headings = re.findall("<h2>(.*?)</h2>", page)
    assert headings[:5] == [
        "Warnings",
        "How each column was read",
        "What matters",
        "How it matters",
        "Residuals",
    ]
    assert page == page_of(from_file(as_file(model)), X_test, y)


def test_a_classifiers_page_has_its_threshold_and_any_shift():
    model, moved = boost(DEAR, decision="f1"), TABLE[600:].assign(size=TABLE["size"] * 0.1)
    text = text_of(page_of(model, moved, DEAR[600:]))
    assert f"is above {figure(model.threshold_)}" in text and "“size” has shifted" in text
    assert f"AUC {roc_auc_score(DEAR[600:], model.predict_proba(moved)[:, 1]):.3f}" in text
    assert "well above the expected" in text
    assert "has shifted" in text_of(page_of(model, moved)) and "shifted" not in page_of(model)


def test_a_leak_is_among_the_warnings():
    model = consensio.KFCBoostRegressor(max_iter=5).fit(TABLE.assign(cents=100 * PRICE), PRICE)
    assert "“cents” was read as number: it is the target itself" in text_of(page_of(model))


def test_ordered_classes_keep_their_order():
    y = pd.Series(pd.Categorical(LABELS, ["top", "low", "mid"], ordered=True))
    model = consensio.KFCBoostClassifier(max_iter=5).fit(X, y)
    assert "predicted → top low mid top" in text_of(page_of(model))


def test_several_targets_and_the_users_own_experts():
    y = pd.DataFrame({"high": VALUES > 0.5, "grade": LABELS})
    model = consensio.ConsensusClassifier([("logit", LogisticRegression())]).fit(X, y)
    text = text_of(page_of(model, X, y))
    assert "A model of high" in text and "A model of grade" in text and text.count("logit") == 2


@pytest.mark.parametrize("scale", [1e-300, 1e300, 0])
def test_any_magnitude_is_drawn(scale):
    y = VALUES * scale
    page = page_of(
        consensio.KFCBoostRegressor(max_iter=5).fit(X * (scale or 1), y), X * (scale or 1), y
    )
    assert "<polyline" in page and not re.search(r"\b(nan|inf)\b", page)


def test_a_model_of_an_earlier_format_gets_what_it_can():
    model = from_file(RECORDS["format-2, default"]["file"])
    assert "The experts" in page_of(model)
    with pytest.raises(ValueError, match="Fit it again"):
        model.check(X)


def test_bad_arguments_are_named():
    with pytest.raises(TypeError, match="not a LogisticRegression"):
        consensio.report(LogisticRegression())
    with pytest.raises(ValueError, match="'other', which is none of"):
        consensio.report(boost(DEAR), TABLE[:1], ["other"])


@pytest.mark.slow
@pytest.mark.skipif(not BROWSER, reason="Chromium is not installed")
def test_in_a_browser_nothing_runs_and_nothing_overflows(tmp_path):
    report = consensio.report(boost(DEAR, decision="f1"), TABLE[600:], DEAR[600:])
    report.save(tmp_path / "model.html")
    assert not re.search("<script|<img|https?:", (tmp_path / "model.html").read_text("utf-8"))
    # Frames stand in for screens, and show the page as a notebook does: with scripts allowed.
    frames = "".join(
        f'<iframe width={width} srcdoc="{html.escape(report._repr_html_())}"></iframe>'
        for width in (360, 1300)
    )
    probe = """onload = () => document.body.textContent = Array.from(frames, ({document: d}) =>
        [d.documentElement.scrollWidth <= d.documentElement.clientWidth, d.title == "",
         d.querySelector("svg").getBoundingClientRect().height > 100, d.images.length == 0])"""
    (host := tmp_path / "host.html").write_text(
        f"<meta charset=utf-8>{frames}<script>{probe}</script>", "utf-8"
    )
    options = [
        "--headless",
        "--no-sandbox",
        "--disable-background-networking",
        f"--user-data-dir={tmp_path / 'profile'}",
    ]
    shown = subprocess.run(
        [BROWSER, *options, "--dump-dom", host.as_uri()],
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert f"<body>{','.join(['true'] * 8)}</body>" in shown.stdout
