"""The figures, read back from their artists."""

from dataclasses import replace

import jax
import matplotlib
import numpy as np
import pytest
import statsmodels.api as sm
from matplotlib.figure import Figure
from scipy import stats

import jaxreg as jr
from jaxreg import plot
from jaxreg.base.results import History
from jaxreg.base.schema import Schema
from jaxreg.designs.design import Design

AWKWARD = ("=1+1", "a_b & $c$", "<b>", "_leading_underscore", r"$\nonsense^$")
GRID = np.array([0.0, 0.1, 10, 1000])

_rng = np.random.default_rng(0)
X, BETA = _rng.normal(size=(30, 5)), np.array([2, -1, 0.5, 0, 1])
y = X @ BETA + _rng.normal(size=30)


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture(scope="module")
def path():
    return jr.path(jr.Ridge(), X, y, grid=GRID)


@pytest.fixture(scope="module")
def study():
    def draw(key, shift, unit):
        return unit * jax.random.uniform(key, (2,)) + shift

    methods = {AWKWARD[3]: lambda x: (x, 0.2 + 0 * x), AWKWARD[4]: lambda x: x / 2}
    grid = {"shift": [1.0, 0.0], "unit": [1.0, 2.0]}
    return jr.simulate(jax.random.key(0), jr.Scenario(draw, truth=np.zeros(2)), methods, replicates=200, grid=grid)


def with_fields(result, names=None, target_names=None, **fields):
    if isinstance(result, jr.Fit):
        return replace(result, schema=Schema(names and tuple(names), targets=target_names), **fields)
    return replace(result, **fields, **({"names": names} if names else {}))


def legend_of(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def bars_of(container):
    """x, y and the half-length of each error bar."""
    ends = np.array(container.lines[2][0].get_segments())
    return *container.lines[0].get_xydata().T, (ends[:, 1, 1] - ends[:, 0, 1]) / 2


def test_trace(path, ax):
    assert plot.trace(path, ax=ax) is ax
    centred = X - X.mean(0)
    expected = [np.linalg.solve(centred.T @ centred + lam * np.eye(5), centred.T @ y) for lam in GRID]
    np.testing.assert_allclose(np.transpose([line.get_ydata() for line in ax.lines[:5]]), expected)
    assert ax.get_xscale() == "symlog" and -0.1 < ax.get_xlim()[0] <= 0
    np.testing.assert_allclose(plot.trace(path, against="df", ax=Figure().subplots()).lines[0].get_xdata()[-1], 6)


def test_trace_of_many_columns_and_targets(path, ax):
    coef = np.zeros((4, 200, 2))
    coef[..., 1] = np.roll(np.arange(200.0), 3)
    many = with_fields(path, coef=coef, lam=np.array([0, 1, 2, 200]), setting="components", target_names=("u", "v"))
    plot.trace(many, target="v", ax=ax)
    assert legend_of(ax) == [*(f"column {j}" for j in (0, 1, 2, 196, 197, 198, 199)), "193 other columns"]
    assert (ax.get_xscale(), ax.get_xlabel(), len(ax.lines)) == ("linear", "components", 201)
    with pytest.raises(ValueError, match="Pick a target"):
        plot.trace(many)


def test_names_stay_text(path, ax):
    ax.figure.set_dpi(20)
    plot.trace(with_fields(path, names=AWKWARD), against="df", ax=ax).figure.draw_without_rendering()
    assert legend_of(ax) == list(AWKWARD)
    with matplotlib.rc_context({"text.usetex": True}):
        texts = plot.trace(with_fields(path, names=AWKWARD), ax=Figure().subplots()).get_legend().get_texts()
    assert not any(text.get_usetex() or text.get_parse_math() for text in texts)


def test_validation(ax):
    curve = jr.cv_curve(jr.Ridge(), X, y, grid=GRID[::-1])
    plot.validation(with_fields(curve, chosen=10.0), ax=ax)
    np.testing.assert_allclose(ax.lines[0].get_xydata(), np.c_[GRID, curve.error[::-1]])
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(max(curve.error + curve.std_error))
    assert ax.lines[1].get_xdata()[0] == 10 and legend_of(ax)[-1] == "chosen at 10"


def test_validation_of_each_target(ax):
    fit = jr.fit(jr.Tuned(jr.Ridge(), jr.GCV(), per_target=True), X, np.c_[y, y + 4 * y[::-1]])
    np.testing.assert_allclose(plot.validation(fit, ax=ax).lines[2].get_xdata(), fit.lam, rtol=0.3)
    assert fit.curve.grid[0] < ax.get_xlim()[0] < fit.lam.min()
    one = plot.validation(fit, target=1, ax=Figure().subplots())
    np.testing.assert_allclose(one.lines[0].get_ydata(), fit.curve.error[:, 1])
    assert not one.collections  # GCV has no standard error.


def test_convergence(path, ax):
    def trained(values):
        return replace(path, rank=5, steps=np.array([2, 1]), history=History(None, None, np.array(values)))

    plot.convergence({AWKWARD[3]: trained([[1, 1], [0.1, 0.5], [0.01, np.nan], [np.nan, np.nan]])}, ax=ax)
    assert ax.lines[0].get_xydata().tolist() == [[0, 1], [1, 0.5], [2, 0.01]]
    assert ax.get_yscale() == "log" and legend_of(ax) == [AWKWARD[3]]


def test_bias_variance(study, ax):
    exact = [jr.Risk(lam, 1 / lam, lam + 1 / lam, np.zeros(2)) for lam in (4.0, 1.0, 2.0)]
    simulated = study.at(shift=0.0, unit=1.0).risk(AWKWARD[3])
    plot.bias_variance([4, 1, 2], exact, {3.0: simulated}, ax=ax)
    curves = [line.get_ydata() for line in ax.lines if len(line.get_xdata()) == 3]
    np.testing.assert_allclose(curves, [[1, 2, 4], [1, 0.5, 0.25], [2, 2.5, 4.25]])
    np.testing.assert_allclose(np.ravel(bars_of(ax.containers[2])), [3, simulated.mse, 1.96 * simulated.mcse.mse])
    for arguments in [([1, 2], exact), ([4, 1, 2], exact, {1.0: exact[0]}), ([4, 1, 2], exact, [simulated])]:
        with pytest.raises(ValueError, match=r"simulated must|each of its 2"):
            plot.bias_variance(*arguments)


def test_measures_by_term_and_by_method(study, ax):
    one = study.at(shift=1.0, unit=2.0)
    x, bias, reach = bars_of(plot.measures(one, "bias", ax=ax).containers[1])
    estimates = one.estimates[AWKWARD[4]]
    np.testing.assert_allclose([x.round(), bias, reach], [[0, 1], estimates.mean(0), 1.96 * stats.sem(estimates)])
    labels = plot.measures(one, term=1, ax=Figure().subplots()).get_xticklabels()
    assert [(label.get_text(), label.get_parse_math()) for label in labels] == [(name, False) for name in AWKWARD[3:]]


def test_measures_along_a_grid(study, ax):
    plot.measures(study, ax=ax)
    assert ax.get_xlabel() == "shift" and legend_of(ax)[1] == f"{AWKWARD[3]}, unit = 2.0"
    losses = np.array([(study.at(shift=shift, unit=2.0).estimates[AWKWARD[3]] ** 2).sum(1) for shift in (0.0, 1.0)])
    np.testing.assert_allclose(bars_of(ax.containers[1]), [[0, 1], losses.mean(1), 1.96 * stats.sem(losses, 1)])
    coverage = plot.measures(study, "coverage", term=0, against="unit", ax=Figure().subplots())
    assert len(coverage.containers) == 2 and coverage.lines[-1].get_ydata()[0] == 0.95
    for options, message in [({"measure": "bias"}, "term=0"), ({"against": "n"}, "varies"), ({"term": 2}, "0 to 1")]:
        with pytest.raises(ValueError, match=message):
            plot.measures(study, **options)


def test_residuals():
    weights, outlying = np.r_[0, np.linspace(1, 3, 29)], y + 30 * (np.arange(30) == 7)
    inference, root = jr.infer(jr.OLS(), X, outlying, weights=weights), weights[1:] ** 0.5
    oracle = sm.OLS(root * outlying[1:], root[:, None] * sm.add_constant(X[1:])).fit()
    influence, fitted = oracle.get_influence(), oracle.fittedvalues / root
    standard = influence.resid_studentized_internal
    expected = {
        "fitted": (fitted, oracle.resid / root),
        "qq": (stats.norm.ppf((stats.rankdata(standard) - 0.5) / 29), standard),
        "scale": (fitted, abs(standard) ** 0.5),
        "leverage": (influence.hat_matrix_diag, standard),
    }
    for kind, points in expected.items():
        ax = plot.residuals(inference, kind, ax=Figure().subplots())
        np.testing.assert_allclose(ax.collections[0].get_offsets().T, points, atol=1e-10)
        assert ax.texts[-1].get_text() == "7"
    leverage, height = ax.lines[1].get_xydata().T
    np.testing.assert_allclose(height**2 * leverage / (6 * (1 - leverage)), 0.5)


def test_design(ax):
    candidates, counts = jr.designs.polynomial([20.0, 35, 50, 80], 2), np.array([2, 0, 1, 3])
    exact = Design(np.repeat(candidates, counts, 0), counts, counts / 6, 1.0)
    plot.design(with_fields(exact, names=AWKWARD[1:3]), ax=ax)
    assert ax.collections[1].get_offsets().tolist() == [[20, 2], [50, 1], [80, 3]]
    assert ax.get_xlabel() == AWKWARD[1] and not ax.xaxis.label.get_parse_math()
    approximate = replace(exact, points=None)
    discs = plot.design(approximate, candidates, columns=(1, 0), ax=Figure().subplots()).collections[0]
    assert discs.get_offsets().tolist() == [[400, 20], [2500, 50], [6400, 80]]
    np.testing.assert_allclose(discs.get_sizes() / discs.get_sizes()[1], [2, 1, 3])
    with pytest.raises(ValueError, match="candidates"):
        plot.design(approximate)


def test_wrong_input_opens_no_figure_and_settings_stay(path):
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    settings, fit = dict(matplotlib.rcParams), replace(path, rank=5)
    for function in (plot.trace, plot.validation, plot.convergence, plot.measures, plot.residuals, plot.design):
        for wrong in (fit, X):
            with pytest.raises(ValueError, match=f"{function.__name__} takes"):
                function(wrong)
    with pytest.raises(ValueError, match="one matplotlib Axes"):
        plot.trace(path, ax=Figure())
    assert not pyplot.get_fignums()
    pyplot.close(plot.trace(path).figure)
    assert dict(matplotlib.rcParams) == settings
