import jax
import numpy as np
import pytest
from oracles import table

import jaxreg as jr

ESTIMATORS = {"ols": jr.OLS(), "ridge": jr.Ridge(5.0)}
BETA = np.array([1.0, -0.5, 0.25])


def assert_within_error(simulated, exact, fields=("bias2", "variance", "mse")):
    for field in fields:
        assert abs(getattr(simulated, field) - getattr(exact, field)) < 4 * getattr(simulated.mcse, field), field


def test_fixed_design_agrees_with_exact_risk(rng):
    X = table(rng, 12, 3)[0]
    study = jr.simulate(jax.random.key(0), jr.LinearModel(BETA, 2.0, X=X), ESTIMATORS, replicates=20_000)
    for name, estimator in ESTIMATORS.items():
        assert_within_error(study.risk(name), jr.risk(estimator, X, BETA, 2.0))


def test_gaussian_rows_agree_with_the_inverse_wishart_mean():
    cov = 0.5 + 0.5 * np.eye(3)
    study = jr.simulate(jax.random.key(0), jr.LinearModel(BETA, 2.0, n=15, cov=cov), ESTIMATORS, replicates=20_000)
    risk = study.risk("ols")
    assert study.estimates["ols"].shape == (20_000, 3)
    assert abs(risk.mse - 4 * np.trace(np.linalg.inv(cov)) / (15 - 3 - 2)) < 4 * risk.mcse.mse
    assert risk.mse == pytest.approx(risk.bias2 + risk.variance)
