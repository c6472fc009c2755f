import json
import os
import socket
import subprocess
import sys
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from oracles import assert_close, table

import jaxreg as jr
from jaxreg.scenarios import AR1, Equicorrelated, Skewed, StudentT
from jaxreg.simulation import checkpoint, record_keeping
from jaxreg.simulation.draws import chi_squared, with_flat_normals
from jaxreg.simulation.programs import Program

KEY = jax.random.key(0)
ESTIMATORS = {"ols": jr.OLS(), "ridge": jr.Ridge(5.0)}
BETA = np.array([1.0, -0.5, 0.25])
GAUSSIAN = jr.LinearModel(BETA, 2.0, n=15, cov=Equicorrelated(0.5), intercept=3.0)
FIXED_X = table(np.random.default_rng(1), 12, 3)[0]


def simulate(scenario=GAUSSIAN, estimators=ESTIMATORS, replicates=20_000, key=KEY, **options):
    return jr.simulate(key, scenario, estimators, replicates=replicates, **options)


def cells(result, **labels):
    return [record for record in result.records if labels.items() <= record.items()]


def assert_within_error(simulated, exact, fields=("bias2", "variance", "mse")):
    for field in fields:
        assert abs(getattr(simulated, field) - getattr(exact, field)) < 4 * getattr(simulated.mcse, field), field


@pytest.mark.parametrize("noise", [None, StudentT(8), Skewed()])
def test_fixed_design_agrees_with_exact_risk(noise):
    study = simulate(jr.LinearModel(BETA, 2.0, X=FIXED_X, noise=noise))
    for name, estimator in ESTIMATORS.items():
        assert_within_error(study.risk(name), jr.risk(estimator, FIXED_X, BETA, 2.0))


def test_prediction_error_with_a_mean_outside_the_model():
    def mean(X):
        return jnp.sin(X[:, 0])

    new = FIXED_X[:4] + 0.1
    risk = simulate(jr.LinearModel(BETA, 2.0, X=FIXED_X, mean=mean)).risk("ridge", at=new)
    exact = jr.risk(jr.Ridge(5.0), FIXED_X, BETA, 2.0, mean=mean(FIXED_X), at=new, mean_at=mean(new))
    assert_within_error(risk, exact, ("bias2", "variance", "prediction_error"))
    assert risk.prediction_error == pytest.approx(4 + risk.bias2 + risk.variance)


def test_gaussian_rows_have_the_inverse_wishart_mse_and_exact_coverage():
    study = simulate()
    risk = study.risk("ols")
    assert abs(risk.mse - 4 * np.trace(np.linalg.inv(0.5 + 0.5 * np.eye(3))) / (15 - 3 - 2)) < 4 * risk.mcse.mse
    for cell in cells(study.performance(), method="ols", measure="coverage"):
        assert abs(cell["estimate"] - 0.95) < 4 * cell["mcse"]


@pytest.mark.thorough
def test_wide_gaussian_rows_agree_with_exact_risk_averaged_over_x(rng):
    risk = simulate(jr.LinearModel(BETA, n=3, cov=AR1(0.6)), {"ridge": jr.Ridge(5.0)}).risk("ridge")
    designs = rng.multivariate_normal(np.zeros(3), [[1, 0.6, 0.36], [0.6, 1, 0.6], [0.36, 0.6, 1]], (4000, 3))
    exact = jax.jit(jax.vmap(lambda X: jr.risk(jr.Ridge(5.0), X, BETA, 1.0).mse))(designs)
    assert abs(risk.mse - exact.mean()) < 4 * np.hypot(risk.mcse.mse, exact.std() / 4000**0.5)


def test_heteroscedastic_noise():
    study = simulate(jr.LinearModel(BETA, X=FIXED_X, noise_scale=lambda X: abs(X[:, 0])), {"ols": jr.OLS()})
    risk, on_y = study.risk("ols"), np.linalg.pinv(FIXED_X - FIXED_X.mean(0))
    assert abs(risk.variance - ((on_y * FIXED_X[:, 0]) ** 2).sum()) < 4 * risk.mcse.variance


def test_chi_squared_draws():
    degrees = np.array([1, 2, 3, 40])
    draws = jax.jit(jax.vmap(lambda key: chi_squared(key, degrees, np.float64)))(jax.random.split(KEY, 20_000))
    assert all(scipy.stats.kstest(draws[:, i], scipy.stats.chi2(df).cdf).pvalue > 1e-3 for i, df in enumerate(degrees))


def test_flattening_changes_no_draw():
    def draw(key):
        return {"x": jax.random.normal(key, (7, 3)), "u": jax.random.uniform(key, (2,))}

    jax.tree.map(assert_close, with_flat_normals(draw, KEY), draw(KEY))


def test_monte_carlo_errors_match_the_spread_between_studies():
    risks = [simulate(key=jax.random.key(seed), replicates=500).risk("ridge") for seed in range(60)]
    for field in ("bias2", "variance", "mse"):
        reported = np.mean([getattr(risk.mcse, field) for risk in risks])
        assert np.std([getattr(risk, field) for risk in risks]) == pytest.approx(reported, rel=0.3)


@pytest.mark.thorough
@pytest.mark.parametrize("scenario", [GAUSSIAN, jr.LinearModel(BETA, X=FIXED_X)], ids=["gaussian", "fixed"])
def test_a_replicate_reproduces_the_estimates_of_every_kind_of_method(scenario):
    estimators = {**ESTIMATORS, "tuned": jr.Tuned(jr.Ridge()), "own": lambda X, y: jnp.linalg.lstsq(X, y)[0]}
    study = simulate(scenario, estimators, 4)
    X, y = study.replicate(3)
    for name in ("ols", "ridge", "tuned"):
        fit = jr.fit(estimators[name], X, y)
        assert_close([*study.estimates[name][3], study.intercepts[name][3]], [*fit.coef, fit.intercept], 1e-7)
    assert_close(study.estimates["own"][3], np.linalg.lstsq(X, y)[0])
    assert_close(study.estimates["ols"], simulate(scenario, replicates=500).estimates["ols"][:4])


def test_a_replicate_depends_on_nothing_else(compilations):
    first, second = (simulate(key=jax.random.key(seed), replicates=500).estimates["ols"][:4] for seed in (1, 2))
    assert len(np.unique(np.r_[first, second][:, 0])) == 8
    assert_close(simulate(key=jax.random.key(1), replicates=7, chunk=3).estimates["ols"][:4], first)
    alone = simulate(replicates=500, grid={"sigma": [2], "cov": [AR1(0.5)]})
    compilations.clear()
    crossed = simulate(replicates=500, grid={"cov": [AR1(0), AR1(0.5)], "sigma": [0.5, 2.0]})
    assert not compilations
    assert crossed.estimates["ols"].shape == (4, 500, 3) and crossed.risk("ols").mse.shape == (4,)
    assert_close(crossed.at(sigma=2, cov=AR1(0.5)).estimates["ols"], alone.estimates["ols"])


@pytest.mark.thorough
def test_doubtful_replicates_are_solved_with_care_and_infinite_mse_is_announced():
    study = simulate(jr.LinearModel(BETA, n=5, cov=AR1(0.999)), {"ols": jr.OLS()}, 500)
    worst = abs(study.estimates["ols"]).max(1).argmax()
    assert_close(study.estimates["ols"][worst], jr.fit(jr.OLS(), *study.replicate(worst)).coef, 1e-10)
    assert "no finite MSE until n is 6" in repr(study.performance())
    with pytest.warns(jr.FitWarning, match="no finite MSE|dominate"):
        study.risk("ols")


def t_sample(key, n, df):
    return jax.random.t(key, df, (n,))


LOCATION = {"mean": lambda x: (x.mean(), x.std(ddof=1) / len(x) ** 0.5, len(x) - 1), "median": jnp.median}


def test_mean_against_median_under_t_noise():
    study = simulate(jr.Scenario(t_sample, 0.0, {"n": 21}), LOCATION, 2000, grid={"df": [1.0, 30.0]})
    gaps = cells(study.compare("median", "mean"), measure="mse")
    assert gaps[0]["estimate"] < 0 < gaps[1]["estimate"] - 4 * gaps[1]["mcse"]
    performance = study.performance()
    assert np.isnan(cells(performance, method="median", measure="coverage")[0]["estimate"])
    assert [note[:14] for note in performance.notes if "dominate" in note] == ["mean, df = 1.0"]


@pytest.mark.thorough
def test_failures_are_counted_by_reason_and_left_out():
    def draw(key):
        X = jax.random.bernoulli(key, 0.2, (6, 1)) * 1.0
        return X, X[:, 0] + jax.random.normal(jax.random.fold_in(key, 1), (6,))

    estimators = {
        "ols": jr.OLS(),
        "ratio": lambda X, y: (X[:, 0] * y).sum() / X.sum(),
        "edge": jr.Tuned(jr.Ridge(), jr.GCV(), grid=[1e8, 1e9]),
        "slow": lambda X, y: jr.Fit(y[:1], y[0], y[0], y[0], 1, 0.0, jr.Status(jnp.int32(4))),
    }
    study = simulate(jr.Scenario(draw, [1.0]), estimators, 200)
    empty = np.isnan(study.estimates["ratio"])
    counts = {(record["method"], record["outcome"]): record["count"] for record in study.failures().records}
    assert counts["ols", "not identified"] == counts["ratio", "not finite"] == empty.sum() > 0
    assert (
        counts["edge", "used"] == counts["edge", "kept: at the grid's edge"] == counts["slow", "not converged"] == 200
    )
    performance = study.performance("bias")
    assert_close(cells(performance, method="ols")[0]["estimate"], study.estimates["ols"][~empty].mean() - 1)
    assert f"{empty.sum()} not identified" in repr(performance)


def numbers(study):
    tables = (study.performance(), study.compare("ridge", "ols"))
    return [
        study.risk("ridge").mcse.variance,
        *(record[part] for each in tables for record in each.records for part in ("estimate", "mcse")),
    ]


@pytest.mark.thorough
def test_summaries_alone_give_the_same_tables_in_bounded_memory():
    kept, summarised = (simulate(keep=keep) for keep in (True, False))
    assert_close(numbers(summarised), numbers(kept), 1e-9)
    assert_close(summarised.loss("ols", jr.normal.squared_loss).estimate, kept.risk("ols").mse)
    with pytest.raises(ValueError, match="only summaries"):
        _ = summarised.estimates
    peaks = []
    for replicates in (40_000, 200_000):
        tracemalloc.start()
        simulate(replicates=replicates, keep=False, chunk=4096)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


@pytest.mark.parametrize("keep", [True, False])
def test_a_killed_study_resumes(tmp_path, monkeypatch, keep):
    options = {"replicates": 2000, "chunk": 512, "keep": keep, "grid": {"sigma": [1.0, 2.0]}}
    add, added = record_keeping.Results.add, []

    def dying(results, chunk):
        added.append(results.done)
        if len(added) == 7:
            raise KeyboardInterrupt
        add(results, chunk)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoint, "SECONDS_BETWEEN_SAVES", 0)
        patch.setattr(record_keeping.Results, "add", dying)
        simulate(checkpoint=tmp_path, **options)
    finished = (tmp_path / "condition-0-0000000000.npz").stat().st_mtime_ns
    resumed, whole = simulate(checkpoint=tmp_path, **options), simulate(**options)
    assert resumed.performance().records == whole.performance().records
    assert (tmp_path / "condition-0-0000000000.npz").stat().st_mtime_ns == finished
    with pytest.raises(ValueError, match="another study"):
        simulate(checkpoint=tmp_path, key=jax.random.key(1), **options)


def test_a_checkpoint_notices_a_changed_function_and_a_damaged_file(tmp_path):
    scenario = jr.Scenario(t_sample, 0.0, {"n": 5, "df": 3.0})
    simulate(scenario, {"a": lambda x: x[0]}, 8, checkpoint=tmp_path)
    with pytest.raises(ValueError, match="another study"):
        simulate(scenario, {"a": lambda x: x[1]}, 8, checkpoint=tmp_path)
    next(tmp_path.glob("*.npz")).write_bytes(b"PK\3\4")
    with pytest.raises(ValueError, match="damaged"):
        simulate(scenario, {"a": lambda x: x[0]}, 8, checkpoint=tmp_path)


WORKER = """
import json, sys, jax
devices, *cluster = sys.argv[1:]
jax.config.update("jax_num_cpu_devices", int(devices))
if cluster:
    options = {"cluster_detection_method": "deactivate", "coordinator_bind_address": cluster[0]}
    jax.distributed.initialize(cluster[0], 2, int(cluster[1]), **options)
import jaxreg as jr
model = jr.LinearModel([1.0, -0.5, 0.25], 2.0, n=15, cov=jr.scenarios.Equicorrelated(0.5), intercept=3.0)
study = jr.simulate(jax.random.key(0), model, {"ridge": jr.Ridge(5.0)}, replicates=50, chunk=16)
print(json.dumps([jax.device_count(), study.estimates["ridge"].tolist()]))
"""


@pytest.mark.thorough
def test_four_devices_and_two_processes_give_the_same_replicates():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    environment = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()} | {
        "JAX_PLATFORMS": "cpu"
    }
    workers = [
        subprocess.Popen([sys.executable, "-c", WORKER, *arguments], stdout=subprocess.PIPE, text=True, env=environment)
        for arguments in (["4"], ["2", address, "0"], ["2", address, "1"])
    ]
    try:
        for worker in workers:
            devices, estimates = json.loads(worker.communicate(timeout=120)[0].splitlines()[-1])
            assert devices == 4
            assert_close(estimates, simulate(replicates=500).estimates["ridge"][:50])
    finally:
        for worker in workers:
            worker.kill()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"replicates": 2 * 10**9, "grid": {"sigma": list(range(1, 30))}}, "keep=False"),
        ({"scenario": jr.LinearModel(BETA, n=10**12, noise=Skewed())}, "One replicate needs"),
        ({"replicates": 0}, "replicates"),
        ({"key": 1}, "jax.random.key"),
        ({"grid": {"rho": [1]}}, "no setting 'rho'"),
        ({"grid": {"n": 5}}, "list of values"),
        ({"scenario": jr.LinearModel(BETA)}, "needs n"),
        ({"scenario": jr.LinearModel(BETA, n=9, cov=Equicorrelated(-0.9))}, "positive definite"),
        ({"scenario": jr.LinearModel(BETA, n=9, noise=StudentT(2))}, "df above 2"),
        ({"estimators": {"a": lambda X, y: {"mean": y.mean()}}}, "holds a dict"),
        ({"estimators": {"a": lambda X, y: y}}, "the truth has shape"),
        ({"estimators": {"a": lambda X, y: np.linalg.lstsq(X, y)[0]}}, "written in JAX"),
    ],
)
def test_errors_name_the_cause(options, message):
    with pytest.raises(ValueError, match=message):
        simulate(**options)


def test_programs_are_equal_when_they_compute_the_same():
    def program(scale, shift):
        return Program(lambda x: scale * jax.jit(lambda x: x + np.full(3, shift))(x), np.zeros(3))

    assert program(1.0, 2.0) == program(1.0, 2.0)
    assert program(1.0, 2.0) != program(1.0 + 1e-15, 2.0) and program(1.0, 2.0) != program(1.0, 3.0)


@pytest.mark.thorough
def test_functions_are_read_afresh_and_compiled_once(compilations):
    values = np.ones(4)
    model = jr.LinearModel(
        [0.0],
        n=4,
        mean=lambda X: jnp.full(len(X), values[0]),
        noise=lambda key, shape: jnp.full(shape, values[1]),
        noise_scale=lambda X: jnp.full(len(X), values[2]),
    )
    methods = {"a": lambda X, y: (values * y)[3:], "b": lambda X, y: jr.infer(jr.OLS(), X, y).confint[:, 0]}
    scenario = jr.Scenario(lambda key: (jnp.arange(4.0)[:, None], values), [0.0])
    earlier = simulate(model, methods, 2, keep=False)
    values[:] = 2, 3, 5, 7
    assert simulate(model, methods, 2).estimates["a"][0] == 7 * (2 + 3 * 5)
    assert earlier.loss("a", lambda estimate, truth: estimate).estimate == 2
    with pytest.raises(ValueError, match="has changed"):
        earlier.risk("a", at=[0.0])
    compilations.clear()
    simulate(model, methods, 2, grid={"sigma": [1.0, 2.0]})
    assert not compilations
    for values[3] in (7, 11):
        assert simulate(scenario, {"a": methods["a"]}, 2).estimates["a"][0] == values[3] ** 2


@pytest.mark.thorough
def test_a_checkpoint_knows_the_truth_and_what_functions_read(tmp_path):
    def run(truth, limit):
        scenario = jr.Scenario(lambda key, shape: jax.random.normal(key, shape), lambda: truth, {"shape": [3, 2]})
        return simulate(scenario, {"a": lambda x: jnp.minimum(x.mean(), limit)}, 8, checkpoint=tmp_path)

    assert_close(run(0.0, 9.0).estimates["a"], run(0.0, 9.0).estimates["a"])
    for other in ((1.0, 9.0), (0.0, 8.0)):
        with pytest.raises(ValueError, match="another study"):
            run(*other)


@pytest.mark.thorough
def test_a_grid_of_lambdas_and_lengths_with_noise_of_any_mean_and_variance():
    noises = [lambda key, shape: 5 * jax.random.normal(key, shape), lambda key, shape: jax.random.uniform(key, shape)]
    study = simulate(GAUSSIAN, {"ols": jr.OLS()}, 2000, grid={"noise": noises, "beta": [[1.0], [1.0, 2.0]]})
    assert {record["noise"] for record in study.failures().records} == {"<lambda> #1", "<lambda> #2"}
    assert study.risk("ols").mse.shape == (4,)
    for noise, variance in zip(noises, (25, 1 / 12), strict=True):
        risk = study.at(noise=noise, beta=[1.0]).risk("ols", at=[0.0])
        assert abs(risk.noise - 4 * variance) < 4 * risk.mcse.noise and abs(risk.bias2) < 4 * risk.mcse.bias2


def test_missing_infinite_and_zero_standard_errors():
    def method(x):
        return jnp.array([1.0, 0.0, 1.0]), jnp.array([jnp.inf, 0.0, jnp.nan])

    result = simulate(jr.Scenario(jax.random.key_data, 0.0), {"a": method}, 4).performance()
    for measure, expected in {
        "coverage": [1, 1, np.nan],
        "power": [0, 0, np.nan],
        "model_se": [np.inf, 0, np.nan],
    }.items():
        np.testing.assert_equal([cell["estimate"] for cell in cells(result, measure=measure)], expected)
    assert "4 have no standard error" in repr(result)
    assert jr.measures.coverage([1, 2, 3], [1, np.inf, 1], 0).estimate == pytest.approx(2 / 3)


@pytest.mark.thorough
@pytest.mark.parametrize("n", [3, 8], ids=["wide", "screened"])
def test_ridge_standard_errors_use_the_unbiased_divisor(n):
    study = simulate(jr.LinearModel(BETA, n=n), {"ridge": jr.Ridge(5.0)}, 2)
    X, y = (np.asarray(part) - np.mean(part, 0) for part in study.replicate(1))
    on_y = np.linalg.solve(X.T @ X + 5 * np.eye(3), X.T)
    maker = np.eye(n) - 1 / n - X @ on_y
    assert_close(study.stderrs["ridge"][1] ** 2, ((maker @ y) ** 2).sum() / (maker**2).sum() * (on_y**2).sum(1), 1e-9)
