import jax
import numpy as np
import pytest
import statsmodels.api as sm
from oracles import B, W, assert_close, exact_ridge, table, textbook_ridge
from statsmodels.stats.outliers_influence import variance_inflation_factor

import jaxreg as jr
from experiments import certified


def with_intercept(result, field):
    return np.concatenate([np.asarray(getattr(result.intercept, field))[None], getattr(result.slopes, field)])


@pytest.mark.thorough
def test_certified_digits(reference):
    ceilings, jitted = reference("nist/peer_digits.json")["digits"], jax.jit(jr.fit)
    for name, X, y, values in certified.problems(reference("nist")):
        estimator = jr.OLS(intercept=values["intercept"])
        for fit in (jr.fit(estimator, X, y), jitted(estimator, X, y)):
            assert certified.digits([fit.intercept, *fit.coef], values["coef"]) >= ceilings[name]["ceiling"] - 0.5, name
        if float(values["residual_sd"]):
            stderr = jr.infer(estimator, X, y).full_cov.diagonal() ** 0.5
            assert certified.digits(stderr, values["stderr"]) >= (7 if name == "Filip" else 10), name


def test_every_digit_of_a_polynomial_with_large_residuals(rng):
    X, y = np.arange(21.0)[:, None] ** np.arange(1, 6), 1e7 * rng.normal(size=21)
    weights = rng.uniform(1, 2, 21)
    fit, exact = jr.fit(jr.OLS(), X, y, weights=weights), exact_ridge(X, y, weights=weights)
    np.testing.assert_allclose([fit.intercept, *fit.coef], [exact.intercept, *exact.coef], rtol=1e-15)


@pytest.mark.parametrize("case", ["ols", pytest.param("weighted", marks=pytest.mark.thorough)])
def test_every_field_of_r(reference, prostate, case):
    (X, y, new, _), theirs = prostate, reference("r/lm.json")[case]
    weights, test_weights = theirs.pop("weights", None), theirs.pop("test_weights", None)
    result = jr.infer(jr.OLS(), X, y, weights=weights)
    for kind, expected in theirs.pop("hc_stderr").items():
        assert_close(with_intercept(jr.infer(jr.OLS(), X, y, cov=kind, weights=weights), "stderr"), expected, 1e-9)
    aligned = {"coef": "estimate", "stderr": "stderr", "t": "t", "p": "p", "confint_95": "confint"}
    renamed = {"vcov": "full_cov", "df_resid": "df_residual", "adj_r_squared": "adjusted_r_squared"}
    renamed |= {"loglik": "log_likelihood", "rstudent": "studentized_residuals"}
    ours = {name: with_intercept(result, field) for name, field in aligned.items()} | {
        "f_statistic": result.f_test().statistic,
        "test_fit": jr.predict(result.fit, new),
        "test_confidence_95": result.confidence_interval(new),
        "test_prediction_95": result.prediction_interval(new, weights=test_weights),
    }
    for name, expected in theirs.items():
        actual = ours[name] if name in ours else getattr(result, renamed.get(name, name))
        np.testing.assert_allclose(actual, expected, rtol=1e-9, err_msg=name)


def test_table_3_2_of_esl(reference, prostate):
    X, y, held, _ = prostate
    everyone = np.r_[X, held]
    result = jr.infer(jr.OLS(), (X - everyone.mean(0)) / everyone.std(0, ddof=1), y)
    for name, field in {"coef": "estimate", "stderr": "stderr", "z": "t"}.items():
        printed = reference("prostate/esl.json")["table_3_2"]["printed"][name]
        np.testing.assert_allclose(with_intercept(result, field), printed, atol=0.005)


@pytest.mark.parametrize("n", [30, 6000], ids=["compiled", "host"])
@pytest.mark.parametrize("cov", ["classical", "HC3", "cluster"])
def test_agrees_with_statsmodels(rng, n, cov):
    (X, y), weights, labels = table(rng, n, 3), np.r_[0, rng.uniform(1, 2, n - 1)], np.arange(n) % 7
    result = jr.infer(
        jr.OLS(), X, y, cov=cov, weights=weights, clusters=labels.astype(str) if cov == "cluster" else None
    )
    options = {"cov_type": cov, "cov_kwds": {"groups": labels[1:]} if cov == "cluster" else None}
    theirs = sm.WLS(y[1:], sm.add_constant(X[1:]), weights[1:]).fit(
        use_t=True, **({} if cov == "classical" else options)
    )
    assert_close(result.full_cov, theirs.cov_params(), 1e-9)
    assert_close(result.confint, theirs.conf_int()[1:], 1e-9)
    contrasts = np.array([[1.0, -1, 0], [0, 1, 2]])
    assert_close(result.contrast(contrasts).stderr, theirs.t_test(np.c_[[0, 0], contrasts]).sd, 1e-9)
    test = theirs.f_test((np.c_[[0, 0], contrasts], [0.1, 0.2]))
    assert_close(result.f_test(contrasts, [0.1, 0.2])[:2], [test.fvalue, test.pvalue], 1e-9)
    assert_close(result.f_test().statistic, theirs.fvalue, 1e-9)
    with pytest.raises(ValueError, match="one entry per contrast"):
        result.f_test(contrasts, [[0.1], [0.2]])
    with pytest.raises(ValueError, match="batch of fits"):
        jax.tree.map(lambda leaf: np.asarray(leaf)[None], result).contrast(contrasts)


@pytest.mark.thorough
def test_summary_inflation_and_no_intercept(rng):
    X, y = table(rng, 30, 3)
    result = jr.infer(jr.OLS(), X, y)
    assert_close(result.vif, [variance_inflation_factor(sm.add_constant(X), j) for j in (1, 2, 3)], 1e-9)
    assert all(text in repr(result) for text in ("std. error", "intercept", "x2", "on 26 degrees of freedom", "F: "))
    ours, theirs = jr.infer(jr.OLS(intercept=False), X, y), sm.OLS(y, X).fit()
    assert ours.intercept is None
    assert_close(
        [*ours.p, ours.r_squared, ours.adjusted_r_squared],
        [*theirs.pvalues, theirs.rsquared, theirs.rsquared_adj],
        1e-9,
    )


@pytest.mark.parametrize("shape", [(30, 3), (5, 8)])
def test_ridge_has_a_sandwich_and_no_p_values(rng, shape):
    X, y = table(rng, *shape)
    result, exact = jr.infer(jr.Ridge(2.0), X, y), exact_ridge(X, y, 2.0)
    maker = np.eye(len(y)) - 1 / len(y) - (X - X.mean(0)) @ exact.weights_on_y
    divisor = (maker**2).sum()
    assert_close(result.cov, exact.rss / divisor * exact.weights_on_y @ exact.weights_on_y.T, 1e-9)
    assert_close(result.slopes.df, divisor**2 / ((maker @ maker) ** 2).sum(), 1e-9)
    assert result.p is None and "conditional on lam and exclude bias" in repr(result)
    with pytest.raises(ValueError, match="no tests"):
        result.f_test()


def test_tuned_ridge_is_conditional_on_its_lam(rng):
    X, y = table(rng, 30, 3)
    tuned = jr.infer(jr.Tuned(jr.Ridge()), X, y)
    assert tuned.p is None
    assert_close(tuned.stderr, jr.infer(jr.Ridge(tuned.fit.lam), X, y).stderr, 1e-9)


@pytest.mark.thorough
def test_intervals_under_vmap_and_gradients(rng):
    X, Y = table(rng, 30, 3, targets=2)
    intervals = jax.jit(jax.vmap(lambda y: jr.infer(jr.OLS(), X, y).confint, 1))(Y)
    assert_close(intervals[1], jr.infer(jr.OLS(), X, Y[:, 1]).confint)

    def textbook(X):
        _, _, rss, _, on_y = textbook_ridge(X, Y[:, 0], 2.0)
        maker = np.eye(30) - 1 / 30 - (X - X.mean(0)) @ on_y
        return ((rss / (maker**2).sum() * (on_y**2).sum(1)) ** 0.5).sum()

    ours = jax.jit(jax.grad(lambda X: jr.infer(jr.Ridge(2.0), X, Y[:, 0]).stderr.sum()))(X)
    assert_close(ours, jax.jit(jax.grad(textbook))(X), 1e-9)


def test_what_the_data_do_not_determine_is_nan_with_a_flag(rng):
    X, y = table(rng, 30, 3)
    collinear = np.c_[X[:, :2], 1e6 * X[:, 0]]
    with pytest.warns(jr.FitWarning, match="rank deficient"):
        result = jr.infer(jr.OLS(), collinear, y)
    reduced = jr.infer(jr.OLS(), X[:, :2], y)
    assert np.isnan(result.stderr).tolist() == [True, False, True]
    assert_close([result.contrast([1, 0, 1e6]).stderr, result.stderr[1]], reduced.stderr, 1e-9)
    assert_close(result.confidence_interval(collinear[:2]), reduced.confidence_interval(X[:2, :2]), 1e-9)
    assert np.isnan(result.confidence_interval(X[:1])).all()
    with pytest.warns(jr.FitWarning, match="no residual degrees|rank deficient"):
        saturated = jr.infer(jr.OLS(), *W, cov="HC0")
    assert saturated.status.no_residual_df and np.isnan(saturated.stderr).all() and "n/a" in repr(saturated)
    with pytest.warns(jr.FitWarning, match="leverage 1"):
        assert np.isnan(jr.infer(jr.OLS(), np.c_[X[:, :2], np.eye(30)[0]], y, cov="HC3").stderr).all()


def test_a_line_and_its_best_linear_unbiased_weights():
    x, y = B
    sums, weights = jr.normal.sums_of_squares(x, y), jr.linear.weights(jr.OLS(), x)
    assert_close(jr.fit(jr.OLS(), x, y).coef * jr.fit(jr.OLS(), y, x).coef, [np.corrcoef(x, y)[0, 1] ** 2])
    assert_close(weights.slopes[0], (x - 1.5) / sums.Sxx)
    assert_close(jr.linear.risk(weights.slopes, x, [2.0], 3.0).mse, 9 / sums.Sxx)
    assert_close(
        jr.linear.risk(weights.intercept, x, [2.0], 3.0, target="intercept").mse, 9 * (1 / 4 + 1.5**2 / sums.Sxx)
    )
    assert jr.linear.is_unbiased([-1 / 3, 0, 0, 1 / 3], x)
    assert not jr.linear.is_unbiased([0, 1, 0, 0], x) and jr.linear.is_unbiased([0, 1, 0, 0], x, intercept=False)
    assert not jr.linear.is_unbiased(jr.linear.weights(jr.Ridge(1e-3), x).slopes, x)


@pytest.mark.thorough
def test_gauss_markov_and_generalised_least_squares(rng):
    (X, y), beta, contrast = table(rng, 12, 3), np.ones(3), rng.normal(size=3)
    cov = 0.7 ** abs(np.arange(12) - np.arange(12)[:, None]) * np.outer(*[rng.uniform(1, 3, 12)] * 2)
    ols, gls = (jr.linear.weights(each, X).slopes for each in (jr.OLS(), jr.GLS(cov)))
    assert jr.linear.is_unbiased(ols, X) and jr.linear.is_unbiased(contrast @ gls, X, target=contrast)
    for noise, best, other in [(None, ols, gls), (cov, gls, ols)]:
        risks = [jr.linear.risk(contrast @ d, X, beta, 2.0, target=contrast, cov=noise).variance for d in (best, other)]
        assert risks[0] < risks[1]
    assert_close(jr.risk(jr.GLS(cov), X, beta, 2.0).mse, jr.linear.risk(gls, X, beta, 2.0, cov=cov).mse, 1e-9)
    ours, theirs = jr.infer(jr.GLS(cov), X, y), sm.GLS(y, sm.add_constant(X), cov).fit()
    assert_close(with_intercept(ours, "confint"), theirs.conf_int(), 1e-9)
    with pytest.raises(ValueError, match="Pass weights"):
        ours.prediction_interval(X[:1])
    expected = theirs.get_prediction(sm.add_constant(X)[:1], weights=0.5).conf_int(obs=True)
    assert_close(jr.infer(jr.GLS(100 * cov), X, y).prediction_interval(X[:1], weights=[0.005]), expected, 1e-9)
    assert_close(jr.fit(jr.GLS(cov, intercept=False), X, y).coef, sm.GLS(y, X, cov).fit().params, 1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cov": "HC9"}, "cov must be one of"),
        ({"cov": "cluster"}, "needs clusters"),
        ({"clusters": [1, 1, 1, 1]}, "at least two groups"),
        ({"level": 95}, "between 0 and 1"),
        ({"y": np.ones((4, 2))}, "one target"),
        ({"y": [1, 2, np.nan, 3]}, "NaN at row 2"),
        ({"estimator": jr.GLS(np.ones((4, 4)))}, "positive definite"),
    ],
)
def test_errors_name_the_cause(options, message):
    with pytest.raises(ValueError, match=message):
        jr.infer(**{"estimator": jr.OLS(), "X": B[0], "y": B[1], **options})


@pytest.fixture
def on_host(monkeypatch):
    """Small data take the NumPy route too, which compiles nothing."""
    monkeypatch.setitem(jr.infer.__wrapped__.__globals__, "is_cheap", lambda rows: False)


def test_ridge_that_nearly_interpolates_still_estimates_sigma(rng, on_host):
    X, y = rng.normal(size=(10, 15)), rng.normal(size=10)
    left, values, _ = np.linalg.svd(X - X.mean(0))
    lost = 1e-5 / (values[:9] ** 2 + 1e-5)
    assert_close(jr.infer(jr.Ridge(1e-5), X, y).sigma ** 2, np.average((y @ left[:, :9]) ** 2, weights=lost**2), 1e-7)


@pytest.mark.thorough
def test_intervals_are_differentiable_in_lam(rng):
    X, y = table(rng, 6, 3)

    def upper(lam):
        return jr.infer(jr.Ridge(lam), X, y).confint[0, 1]

    slope = jax.jit(jax.grad(upper))
    assert_close(slope(2.0), (upper(2.0001) - upper(1.9999)) / 2e-4, 1e-7)
    assert_close(jax.jit(jax.jacfwd(slope))(2.0), (slope(2.0001) - slope(1.9999)) / 2e-4, 1e-7)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_term_that_only_tells_the_clusters_apart_has_no_standard_error(rng, on_host, dtype):
    labels, y = np.arange(40) % 2, (1e4 + rng.normal(size=40)).astype(dtype)
    with pytest.warns(jr.FitWarning, match="clusters do not determine"):
        result = jr.infer(jr.OLS(), labels.astype(dtype), y, clusters=labels)
    assert result.status.few_clusters and np.isnan([*result.p, result.intercept.stderr, result.f_test().p]).all()


def test_only_the_terms_that_rest_on_one_cluster_lose_their_standard_error(rng, on_host):
    (x, y), labels = rng.normal(size=(2, 40)), np.arange(40) % 5
    X = np.c_[x, np.eye(5)[labels, 1:]]
    with pytest.warns(jr.FitWarning, match="clusters do not determine"):
        result = jr.infer(jr.OLS(), X, y, clusters=labels)
    theirs = sm.OLS(y, sm.add_constant(X)).fit(cov_type="cluster", cov_kwds={"groups": labels})
    np.testing.assert_allclose(result.stderr, [theirs.bse[1], *[np.nan] * 4], rtol=1e-9)


@pytest.mark.parametrize(("dtype", "far", "rtol"), [(np.float32, 999, 1e-2), (np.float64, 1e5, 1e-6)])
def test_leverage_near_one_is_not_one(rng, on_host, dtype, far, rtol):
    X, y = rng.normal(size=(40, 2)), rng.normal(size=40)
    X[0, 0] = far
    result = jr.infer(jr.OLS(), X.astype(dtype), y.astype(dtype), cov="HC3")
    assert result.status.ok
    assert_close(result.stderr, sm.OLS(y, sm.add_constant(X)).fit().HC3_se[1:], rtol)


def test_the_test_of_all_slopes_with_a_close_fit_or_a_dummy_trap(rng, on_host):
    X, y = rng.normal(size=(30, 2)), rng.normal(size=30)
    close = 1000 * X[:, 0] + 0.1 * y
    ours = jr.infer(jr.OLS(), X.astype(np.float32), close.astype(np.float32)).f_test()
    assert_close(ours.statistic, sm.OLS(close, sm.add_constant(X)).fit().fvalue, 1e-3)
    trap = np.c_[X, np.eye(3)[np.arange(30) % 3]]
    with pytest.warns(jr.FitWarning, match="rank deficient"):
        ours = jr.infer(jr.OLS(), trap, y, cov="HC1").f_test()
    theirs = sm.OLS(y, sm.add_constant(trap[:, :-1])).fit(cov_type="HC1")
    assert_close(ours[:2], [theirs.fvalue, theirs.f_pvalue], 1e-9)


def test_an_offset_hides_no_bias():
    years = np.arange(2000, 2020, dtype=np.float32)
    ols, ridge = (jr.linear.weights(each, years) for each in (jr.OLS(), jr.Ridge(1.0)))
    assert jr.linear.is_unbiased(ols.slopes, years) and not jr.linear.is_unbiased(ridge.slopes, years)
    assert jr.linear.is_unbiased(ols.intercept, years, target="intercept")
