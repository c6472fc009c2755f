"""The wrappers against scikit-learn itself."""

import pickle
import tracemalloc
import weakref

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn
from sklearn import linear_model, metrics, model_selection
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from jaxreg import sklearn as wrappers
from jaxreg.base.extras import needing

NAMES = ["LinearRegression", "Ridge", "RidgeCV"]
ATTRIBUTES = ["coef_", "intercept_", "alpha_", "best_score_", "cv_results_", "rank_", "singular_", "n_features_in_"]
ALPHAS = np.geomspace(0.01, 300, 7)

_rng = np.random.default_rng(1)
X = _rng.normal(size=(43, 5)) + 2
Y = X @ _rng.normal(size=(5, 3)) + _rng.normal(size=(43, 3)) * [1, 4, 10] * np.linspace(0.2, 2, 43)[:, None]
WEIGHTS = _rng.uniform(0.2, 3, 43)
GROUPS = _rng.integers(4, size=43)
TARGETS = {"vector": Y[:, 1], "column": Y[:, 1:2], "matrix": Y}


def assert_agree(name, X, y, weights=None, tolerance=1e-8, **options):
    ours, theirs = (getattr(each, name)(**options).fit(X, y, weights) for each in (wrappers, linear_model))
    pairs = {"predict": (ours.predict(X), theirs.predict(X))}
    for attribute in ATTRIBUTES:
        assert hasattr(ours, attribute) == hasattr(theirs, attribute), attribute
        if hasattr(ours, attribute):
            pairs[attribute] = getattr(ours, attribute), getattr(theirs, attribute)
    for attribute, (found, expected) in pairs.items():
        assert isinstance(found, np.ndarray | np.generic | float | int), attribute
        assert np.shape(found) == np.shape(expected), attribute
        np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance, err_msg=attribute)
    assert ours.coef_.dtype == theirs.coef_.dtype
    return ours


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("name", NAMES)
def test_estimator_checks(name):
    check_estimator(getattr(wrappers, name)())


@pytest.mark.parametrize("name", NAMES)
def test_same_answers(name):
    for y in TARGETS.values():
        assert_agree(name, X, y)
        assert_agree(name, X, y, WEIGHTS, fit_intercept=False)
    assert_agree(name, X, Y, 2.5)
    assert_agree(name, X, Y, WEIGHTS * (GROUPS > 0))
    assert_agree(name, X.astype(np.float32), Y[:, 0], tolerance=1e-3)
    assert_agree(name, X.round().astype(int).tolist(), Y[:, 0].round().astype(int))


def test_rank_deficient_and_wide_least_squares(rng):
    assert assert_agree("LinearRegression", np.c_[X[:, :4], 3 * X[:, 0]], Y, WEIGHTS).rank_ == 4
    assert assert_agree("LinearRegression", rng.normal(size=(43, 300)), Y).rank_ == 42


def test_wide_ridge(rng):
    wide = np.c_[X, rng.normal(size=(43, 295))]
    for cv in (None, 3, model_selection.TimeSeriesSplit(2)):
        assert_agree("RidgeCV", wide, Y, WEIGHTS, tolerance=1e-6, cv=cv)


def test_units_do_not_drop_a_column():
    units = np.array([1e9, 1, 1, 1, 1])
    expected = linear_model.LinearRegression().fit(X, Y).coef_ / units
    np.testing.assert_allclose(wrappers.LinearRegression().fit(X * units, Y).coef_, expected, rtol=1e-9)


def test_alpha_per_target_and_solver_options():
    assert_agree("Ridge", X, Y, WEIGHTS, alpha=np.array([0.1, 5, 50]), solver="svd", copy_X=True)
    assert_agree("Ridge", X, Y, alpha=np.array([3]))
    assert len(set(assert_agree("RidgeCV", X, Y, WEIGHTS, alphas=ALPHAS, alpha_per_target=True).alpha_)) > 1


@pytest.mark.parametrize("scoring", [None, "neg_mean_absolute_error"])
def test_leave_one_out_results(scoring):
    options = {"alphas": ALPHAS, "scoring": scoring, "store_cv_results": True}
    for y in TARGETS.values():
        assert_agree("RidgeCV", X, y, WEIGHTS, **options)
    assert_agree("RidgeCV", X, Y, alpha_per_target=True, fit_intercept=False, **options)


@pytest.mark.parametrize(
    "cv",
    [
        3,
        model_selection.TimeSeriesSplit(2, gap=3),
        model_selection.ShuffleSplit(2, test_size=0.4, random_state=0),
        model_selection.PredefinedSplit(np.minimum(GROUPS, 2) - 1),
        list(model_selection.GroupKFold(2).split(X, groups=GROUPS)),
        [(np.r_[0:30, 0:10], np.arange(25, 43))],
    ],
    ids=["integer", "time series", "shuffled", "rows never held out", "groups", "repeated rows"],
)
def test_splits(cv):
    assert_agree("RidgeCV", X, Y[:, 1], alphas=ALPHAS, cv=cv)
    assert_agree("RidgeCV", X, Y, WEIGHTS * (np.arange(43) % 9 > 0), alphas=[0, 20], cv=cv, fit_intercept=False)


@pytest.mark.parametrize(
    "scoring", ["neg_mean_squared_error", "neg_root_mean_squared_error", metrics.get_scorer("neg_mean_absolute_error")]
)
def test_scoring_of_folds(scoring):
    assert_agree("RidgeCV", X, Y, WEIGHTS, cv=3, scoring=scoring)


def test_constant_targets_and_ties():
    assert_agree("RidgeCV", X, np.where(np.arange(43) < 15, 1.0, Y[:, 1]), cv=3)
    assert assert_agree("RidgeCV", X, np.zeros(43), alphas=[1.0, 0.1, 10.0]).alpha_ == 1


def test_groups_with_and_without_routing():
    cv, y = model_selection.GroupKFold(2), Y[:, 1]
    with sklearn.config_context(enable_metadata_routing=True):
        expected = linear_model.RidgeCV(cv=cv).fit(X, y, WEIGHTS, groups=GROUPS).best_score_
        assert wrappers.RidgeCV(cv=cv).fit(X, y, WEIGHTS, groups=GROUPS).best_score_ == pytest.approx(expected)
        assert_agree("RidgeCV", X, y, WEIGHTS, store_cv_results=True)
    assert wrappers.RidgeCV(cv=cv).fit(X, y, WEIGHTS, groups=GROUPS).best_score_ == pytest.approx(expected)
    assert wrappers.RidgeCV(cv=cv.split(X, y, GROUPS)).fit(X, y, WEIGHTS).best_score_ == pytest.approx(expected)


def test_pipeline_in_a_grid_search():
    ours, theirs = (
        model_selection.GridSearchCV(make_pipeline(StandardScaler(), each.Ridge()), {"ridge__alpha": [1, 30]}, cv=2)
        .fit(X, Y[:, 1])
        .cv_results_["mean_test_score"]
        for each in (wrappers, linear_model)
    )
    np.testing.assert_allclose(ours, theirs)


def test_feature_names():
    frame = pd.DataFrame(X, columns=list("abcde"))
    model = wrappers.Ridge().fit(frame, Y)
    assert model.feature_names_in_.tolist() == list("abcde")
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[list("edcba")])
    assert not hasattr(model.fit(X, Y), "feature_names_in_")


def test_singular_values_need_no_rows_in_a_pickle_and_notice_changed_ones():
    model = wrappers.LinearRegression().fit(X, Y)
    stored = pickle.dumps(model)
    assert len(stored) < X.nbytes
    np.testing.assert_allclose(pickle.loads(stored).singular_, np.linalg.svdvals(X - X.mean(0)))
    changed = X.copy()
    model.fit(changed, Y)
    changed[7, 2] = 0
    with pytest.raises(AttributeError, match="changed in place"):
        _ = model.singular_


@pytest.mark.parametrize("name", NAMES)
def test_large_X_is_neither_copied_nor_kept(name, rng):
    large, model = rng.normal(size=(150_000, 40)), getattr(wrappers, name)()
    y, alive = large[:, 0] + rng.normal(size=len(large)), weakref.ref(large)
    tracemalloc.start()
    model.fit(large, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < large.nbytes / 2
    del large
    assert alive() is None


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (wrappers.LinearRegression(positive=True), "positive=True"),
        (wrappers.LinearRegression(tol=0.9), "would drop"),
        (wrappers.Ridge(positive=True), "positive=True"),
        (wrappers.Ridge(-1.0), "negative"),
        (wrappers.Ridge([1, 2]), "one per target"),
        (wrappers.Ridge(fit_intercept="no"), "intercept"),
        (wrappers.RidgeCV([0, 1]), "above 0"),
        (wrappers.RidgeCV([]), "not empty"),
        (wrappers.RidgeCV(cv=3, store_cv_results=True), "cv=None"),
        (wrappers.RidgeCV(cv=3, alpha_per_target=True), "cv=None"),
    ],
)
def test_refusals(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, Y)


def test_bad_data():
    holed = X.copy()
    holed[3, 1] = np.nan
    for options in ({}, {"cv": 3}, {"cv": 3, "scoring": "neg_max_error"}, {"scoring": "r2"}):
        with pytest.raises(ValueError, match="NaN at row 3, column 1"):
            wrappers.RidgeCV(**options).fit(holed, Y[:, 0])
    with pytest.raises(TypeError, match="dense"):
        wrappers.Ridge().fit(scipy.sparse.csr_array(X), Y)


def test_a_missing_extra_says_what_to_install():
    with pytest.raises(ModuleNotFoundError, match=r'absent_package.*pip install "\.\[sklearn\]"'), needing("sklearn"):
        import absent_package  # noqa: F401
