import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, sparse, special
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_classification
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

from consensio import KFCBoostClassifier
from consensio.distillation import DistilledClassifier


def table(n_rows=240, n_classes=3):
    return make_classification(
        n_rows, 5, n_informative=4, n_redundant=0, n_classes=n_classes, flip_y=0.1, random_state=0
    )


def written_loss(logits, teacher, y, weights, temperature, alpha):
    """As in the manual. Rows beyond `y` are unlabelled."""
    soft = special.softmax(np.log(teacher) / temperature, axis=1)
    divergence = special.rel_entr(soft, special.softmax(logits / temperature, axis=1)).sum(axis=1)
    hard = -special.log_softmax(logits, axis=1)[np.arange(len(y)), y]
    return alpha * temperature**2 * weights @ divergence + (1 - alpha) * weights[: len(y)] @ hard


class FixedTeacher:
    """Answers row i, whose first column is i, with the i-th of the given probabilities."""

    def __init__(self, probabilities):
        self.probabilities, self.classes_ = probabilities, np.arange(probabilities.shape[1])

    def fit(self, X, y):
        return self

    def predict_proba(self, X):
        return self.probabilities[X[:, 0].astype(int)]


# GaussianNB takes the logarithm of a class that has no weight.
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:divide by zero:RuntimeWarning:sklearn.naive_bayes")
@parametrize_with_checks(
    [
        DistilledClassifier(LogisticRegression()),
        DistilledClassifier(GaussianNB(), LogisticRegression(solver="newton-cholesky", tol=1e-12)),
    ]
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.slow
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(("temperature", "alpha"), [(2, 0.7), (6, 0.3), (0.5, 1), (3, 0)])
def test_the_built_in_student_minimises_the_written_loss(n_classes, temperature, alpha):
    X, y = table(n_classes=n_classes)
    y, weights = y[:150], np.append(np.random.default_rng(0).uniform(0, 2, 150), np.ones(90))
    teacher = GaussianNB().fit(X[:150], y)
    model = DistilledClassifier(FrozenEstimator(teacher), temperature=temperature, alpha=alpha)
    model.fit(X[:150], y, weights[:150], X_unlabeled=X[150:])
    settings = teacher.predict_proba(X), y, weights, temperature, alpha
    design = np.column_stack([X, np.ones(len(X))])
    best = optimize.minimize(
        lambda flat: written_loss(design @ flat.reshape(6, -1), *settings), np.zeros(6 * n_classes)
    )
    assert written_loss(np.log(model.predict_proba(X)), *settings) == pytest.approx(best.fun, 1e-7)


@pytest.mark.parametrize(("temperature", "alpha"), [(2, 0.7), (20, 0.5), (0.3, 0.9), (4, 1)])
def test_a_student_that_can_fit_each_row_reaches_that_rows_least_loss(temperature, alpha):
    teacher = np.random.default_rng(0).dirichlet([0.5] * 3, 6)
    X, y = np.arange(6.0)[:, None], np.arange(6) % 3
    model = DistilledClassifier(
        FixedTeacher(teacher), DecisionTreeClassifier(), temperature=temperature, alpha=alpha
    )
    settings = teacher, y, np.ones(6), temperature, alpha
    best = optimize.minimize(lambda flat: written_loss(flat.reshape(6, 3), *settings), np.zeros(18))
    reached = written_loss(np.log(model.fit(X, y).predict_proba(X)), *settings)
    assert reached <= best.fun + 1e-7


def test_a_distilled_tree_beats_the_same_tree_on_labels_and_gains_from_unlabelled_rows():
    X, y = table(3000)
    teacher = FrozenEstimator(ExtraTreesClassifier(30, min_samples_leaf=3, random_state=0))
    teacher.estimator.fit(X[:400], y[:400])
    tree = DecisionTreeClassifier(max_depth=7, random_state=0)
    plain, distilled, with_more = (
        log_loss(y[2000:], model.predict_proba(X[2000:]))
        for model in (
            clone(tree).fit(X[:400], y[:400]),
            DistilledClassifier(teacher, tree).fit(X[:400], y[:400]),
            DistilledClassifier(teacher, tree).fit(X[:400], y[:400], X_unlabeled=X[400:2000]),
        )
    )
    assert with_more < distilled < plain / 2


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize("student", [None, DecisionTreeClassifier(max_depth=3)])
def test_raw_tables_work_when_the_teacher_takes_them(library, student):
    random = np.random.default_rng(0)
    colour = random.choice(["red", "blue", "green"], 120)
    size = np.where(random.random(120) < 0.2, np.nan, random.normal(size=120))
    frame = library.DataFrame({"colour": colour, "size": size})
    y = np.where(colour == "red", "stop", "go")
    model = DistilledClassifier(KFCBoostClassifier(max_iter=5), student, random_state=0)
    model.fit(frame[:80], y[:80], X_unlabeled=frame[80:])
    assert model.score(frame, y) > 0.95
    unseen = library.DataFrame({"colour": ["pink"], "size": [np.nan]})
    assert model.predict_proba(unseen).sum() == pytest.approx(1)
    with pytest.raises(ValueError, match="colour"):
        model.predict(frame[["size", "colour"]])
    with pytest.raises(TypeError, match="X_unlabeled"), pytest.warns(match="feature names"):
        model.fit(frame, y, X_unlabeled=np.zeros((3, 2)))


def test_pipelines_get_frames_and_documents_as_they_came():
    frame, y = pd.DataFrame({"word": ["good day", "bad day"] * 10, "x": 0.0}), [1, 0] * 10
    by_name = make_pipeline(make_column_transformer((OneHotEncoder(), ["word"])), MultinomialNB())
    assert DistilledClassifier(by_name, by_name).fit(frame, y).score(frame, y) == 1
    reader = make_pipeline(CountVectorizer(), MultinomialNB())
    model = DistilledClassifier(reader, reader).fit(list(frame["word"]), y, X_unlabeled=["good"])
    assert model.predict(["bad", "good"]).tolist() == [0, 1]


def test_sparse_rows_give_the_dense_result():
    X, y = table()
    X = np.where(X > 0, X, 0)
    model = DistilledClassifier(FrozenEstimator(MultinomialNB().fit(X, y)), regularization=0)
    dense = model.fit(X[:200], y[:200], X_unlabeled=X[200:]).predict_proba(X)
    X = sparse.csc_array(X)
    model.fit(X[:200], y[:200], X_unlabeled=X[200:])
    np.testing.assert_allclose(model.predict_proba(X), dense, atol=1e-6)


@pytest.mark.parametrize("student", [None, GaussianNB()])
def test_a_frozen_teacher_is_not_refitted_and_may_know_more_classes(student):
    X, codes = table()
    y = np.array(["a", "b", "c"])[codes]
    teacher = GaussianNB().fit(X, y)
    means = teacher.theta_.copy()
    model = clone(DistilledClassifier(FrozenEstimator(teacher), student))
    model.fit(X[y != "a"], y[y != "a"], X_unlabeled=X[y == "a"])
    assert np.array_equal(teacher.theta_, means)
    assert model.classes_.tolist() == ["a", "b", "c"]
    assert (model.predict(X) == teacher.predict(X)).mean() > 0.7
    with pytest.raises(ValueError, match="teacher knows"):
        model.fit(X, codes)


def test_the_model_is_seeded_small_and_batch_free():
    X, y = table()
    teacher = ExtraTreesClassifier(20)
    first, second = (DistilledClassifier(teacher, random_state=0).fit(X, y) for _ in range(2))
    assert teacher.random_state is None
    saved = pickle.dumps(first)
    assert len(saved) < 5000
    alone = np.vstack([pickle.loads(saved).predict_proba(row[None]) for row in X[:9]])
    assert np.array_equal(alone, second.predict_proba(X)[:9])


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"temperature": 0}, ValueError, "temperature"),
        ({"alpha": 1.5}, ValueError, "alpha"),
        ({"teacher": LinearSVC()}, TypeError, "predict_proba"),
        ({"teacher": FixedTeacher(np.full((9, 3), np.nan))}, ValueError, "not probabilities"),
        ({"student": Ridge()}, TypeError, "regressor"),
        ({"student": KNeighborsClassifier()}, ValueError, "sample_weight"),
    ],
)
def test_bad_settings_are_named_and_leave_nothing_fitted(settings, error, message):
    model = DistilledClassifier(GaussianNB()).set_params(**settings)
    with pytest.raises(error, match=message):
        model.fit(*table())
    assert not hasattr(model, "classes_")


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@given(
    n_rows=st.integers(2, 25),
    n_classes=st.integers(2, 5),
    exponents=st.lists(st.sampled_from([-300, -8, 0, 8, 300]), min_size=1, max_size=4),
    temperature=st.sampled_from([0.1, 1, 2, 100]),
    alpha=st.sampled_from([0, 0.7, 1]),
    regularization=st.sampled_from([0, 1e-4, 1e100]),
    sure=st.booleans(),
)
def test_extreme_input_gives_finite_probabilities(n_rows, n_classes, exponents, sure, **settings):
    random = np.random.default_rng(n_rows)
    X = random.integers(-2, 3, (n_rows, len(exponents))) * 10.0 ** np.array(exponents)
    X, y = np.column_stack([np.arange(n_rows), X]), np.arange(n_rows) % n_classes
    n_classes = min(n_rows, n_classes)
    answers = np.eye(n_classes)[y] if sure else random.dirichlet([0.05] * n_classes, n_rows)
    teacher = FixedTeacher(answers)
    teacher.fit = lambda X, y, sample_weight: teacher
    weights = np.append(1, random.choice([0, 1e-50, 1, 1e50], n_rows - 1))
    model = DistilledClassifier(teacher, **settings).fit(X, y, weights)
    probabilities = model.predict_proba(np.vstack([X, np.full(X.shape[1], 1e300)]))
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
