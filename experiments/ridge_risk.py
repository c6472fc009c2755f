"""Can a biased estimator have a smaller mean squared error than OLS?"""

import jax
import numpy as np

import jaxreg as jr
from experiments.findings import Findings, Settings, part
from jaxreg import plot

N, SIGMA = 30, 2.0
BETA = np.array([1.0, -0.5, 0.5, 0.0, 0.0, 0.25])


def thresholded(X: jax.Array, y: jax.Array) -> jax.Array:
    """Not linear in y, so only simulation can split its error."""
    coef = jr.fit(jr.OLS(), X, y).coef
    return coef * (abs(coef) > 0.5)


def run(settings: Settings) -> Findings:
    replicates = settings.replicates(quick=10_000, full=200_000)
    findings = Findings(
        f"{replicates:,} replicates on a fixed X of {N} by {len(BETA)} with correlated columns, and sigma = {SIGMA:g}. "
        "Errors are summed over the slopes."
    )
    rng = settings.rng()
    X = rng.normal(size=(N, len(BETA))) + rng.normal(size=(N, 1))
    best = float(jr.oracle(jr.Ridge(), X, BETA, SIGMA).lam)
    lams = {"OLS": 0.0, "a fifth of the best": best / 5, "the best ridge": best, "five times the best": 5 * best}
    estimators = {name: jr.Ridge(lam) for name, lam in lams.items()} | {"OLS, slopes under 0.5 zeroed": thresholded}
    study = jr.simulate(settings.key(), jr.LinearModel(BETA, SIGMA, X=X), estimators, replicates=replicates)

    for name, estimator in estimators.items():
        risk, estimates = study.risk(name), np.asarray(study.estimates[name])
        findings.equal(
            f"{name}: squared bias and variance add up to the mean squared error",
            risk.bias2 + risk.variance,
            ((estimates - BETA) ** 2).sum(1).mean(),
        )
        row = {"estimator": name, "lam": lams.get(name, ""), "squared bias": part(risk, "bias2")}
        row |= {"variance": part(risk, "variance"), "MSE": part(risk, "mse")}
        if name in lams:
            exact = jr.risk(estimator, X, BETA, SIGMA)
            findings.agrees(f"{name}: the variance is the exact one", row["variance"], exact.variance)
            findings.agrees(f"{name}: the MSE is the exact one", row["MSE"], exact.mse)
            row["exact MSE"] = exact.mse
        findings.rows.append(row)

    grid = best * np.geomspace(0.01, 100, 41)
    curve = [jr.risk(jr.Ridge(lam), X, BETA, SIGMA) for lam in grid]
    ols, least = (jr.risk(jr.Ridge(lam), X, BETA, SIGMA).mse for lam in (0.0, best))
    eigenvalues = np.linalg.svd(X - X.mean(0), compute_uv=False) ** 2
    findings.equal(
        "At `lam = 0` the MSE falls, at the rate `2 sigma^2 trace((X'X)^-2)`",
        jax.jit(jax.grad(lambda lam: jr.risk(jr.Ridge(lam), X, BETA, SIGMA).mse))(0.0),
        -2 * SIGMA**2 * (eigenvalues**-2).sum(),
    )
    findings.holds("The best `lam` beats OLS and the whole grid", least < min(ols, *(r.mse + 1e-12 for r in curve)))

    (ax,) = findings.panels(1)
    plot.bias_variance(grid, curve, {lam: study.risk(name) for name, lam in lams.items() if lam}, ax=ax)
    ax.axhline(ols, color="0.5", linewidth=0.8)
    ax.set(title="Ridge; the grey line is the MSE of OLS")
    return findings
