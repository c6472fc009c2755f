"""Does cross-validation estimate prediction error, and choose a good lam?"""

import numpy as np

import jaxreg as jr
from experiments.findings import COLOURS, Findings, Settings, Simulated, average, draw_simulated
from jaxreg import plot

N, SIGMA = 40, 1.5
BETA = np.full(20, 0.25)
LAMS = np.geomspace(1, 1000, 10)
# Each scheme, with its number of contiguous folds.
SCHEMES = {"leave-one-out": (jr.LOO(), N), "5-fold": (jr.KFold(5), 5)}


def expected_error(lam: float, X: np.ndarray, folds: int) -> float:
    """The exact prediction error at each fold of a fit to the others, averaged."""
    held_out = np.split(np.arange(N), folds)
    risks = [jr.risk(jr.Ridge(lam), np.delete(X, rows, 0), BETA, SIGMA, at=X[rows]) for rows in held_out]
    return float(np.mean([risk.prediction_error for risk in risks]))


def error_on_new_rows(fit: jr.Fit) -> np.ndarray:
    """For each target, on standard normal rows."""
    return SIGMA**2 + np.asarray(fit.intercept) ** 2 + ((np.asarray(fit.coef).T - BETA) ** 2).sum(1)


def run(settings: Settings) -> Findings:
    replicates = settings.replicates(quick=2000, full=20_000)
    findings = Findings(
        f"{replicates:,} replicates on a fixed Gaussian X of {N} by {len(BETA)}, with sigma = {SIGMA}. The table has "
        "the prediction error on new Gaussian rows. The oracle knows the true slopes."
    )
    rng = settings.rng()
    X = rng.normal(size=(N, len(BETA)))
    samples = (X @ BETA)[:, None] + SIGMA * rng.normal(size=(N, replicates))
    single, mean = findings.panels(2)

    estimators = {"OLS": jr.OLS(), "oracle ridge": jr.oracle(jr.Ridge(), X, BETA, SIGMA)}
    for (name, (scheme, folds)), colour, style in zip(SCHEMES.items(), COLOURS, ("-", "--"), strict=False):
        exact = [expected_error(lam, X, folds) for lam in LAMS]
        simulated = average(np.transpose([jr.cv_error(jr.Ridge(lam), X, samples, cv=scheme) for lam in LAMS]))
        findings.agrees(f"{name} is unbiased for the prediction error of fits to its training rows", simulated, exact)
        mean.plot(LAMS, exact, style, color=colour, label=name)
        draw_simulated(mean, LAMS, simulated, colour)
        estimators[f"ridge by {name}"] = jr.Tuned(jr.Ridge(), scheme, per_target=True)

    errors: dict[str, Simulated] = {}
    for name, estimator in estimators.items():
        fit = jr.fit(estimator, X, samples)
        errors[name] = average(error_on_new_rows(fit))
        findings.rows.append({"estimator": name, "median lam": np.median(fit.lam), "prediction error": errors[name]})
    for name in SCHEMES:
        findings.holds(f"Ridge tuned by {name} beats OLS", errors[f"ridge by {name}"].estimate < errors["OLS"].estimate)

    plot.validation(jr.fit(jr.Tuned(jr.Ridge()), X, samples[:, 0]), ax=single).set(title="One replicate")
    mean.set(
        title="Exact (lines) and mean estimate (points)", xlabel="penalty λ", ylabel="prediction error", xscale="log"
    )
    mean.legend(frameon=False)
    return findings
