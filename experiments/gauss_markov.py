"""When does OLS have the least variance among linear unbiased estimators?"""

import numpy as np

import jaxreg as jr
from experiments.findings import COLOURS, Findings, Settings, draw_simulated, slope_error

N, RHO = 20, 0.8
BETA = np.array([1.0, -0.5, 0.0])
CORRELATED = RHO ** abs(np.arange(N)[:, None] - np.arange(N))
# Each kind of error has its sampler and its covariance.
ERRORS = {
    "normal": (lambda rng, shape: rng.normal(size=shape), np.eye(N)),
    "skewed": (lambda rng, shape: rng.exponential(size=shape) - 1, np.eye(N)),
    "correlated": (lambda rng, shape: np.linalg.cholesky(CORRELATED) @ rng.normal(size=shape), CORRELATED),
}


def run(settings: Settings) -> Findings:
    replicates = settings.replicates(quick=20_000, full=200_000)
    findings = Findings(
        f"{replicates:,} replicates on a fixed X of {N} by {len(BETA)}, with errors of variance 1. Skewed errors are "
        f"exponential. Correlated ones are AR(1) with correlation {RHO}, which GLS assumes throughout."
    )
    rng = settings.rng()
    X = rng.normal(size=(N, len(BETA)))
    estimators = {
        "OLS": (jr.OLS(), None),
        "GLS": (jr.GLS(CORRELATED), None),
        "unequal weights": (jr.OLS(), np.geomspace(1, 30, N)),
    }
    weights = {name: np.asarray(jr.linear.weights(each, X, weights=w).slopes) for name, (each, w) in estimators.items()}
    findings.holds("All three are unbiased", [jr.linear.is_unbiased(d, X) for d in weights.values()])

    for ax, (errors, (noise, cov)) in zip(findings.panels(3), ERRORS.items(), strict=True):
        samples = (X @ BETA)[:, None] + noise(rng, (N, replicates))
        best = "GLS" if cov is CORRELATED else "OLS"
        least = weights[best] @ cov @ weights[best].T
        findings.holds(
            f"{errors} errors: {best} has the least variance for every contrast of the slopes",
            [np.linalg.eigvalsh(d @ cov @ d.T - least) > -1e-12 for d in weights.values()],
        )
        for name, (estimator, row_weights) in estimators.items():
            exact = float(jr.linear.risk(weights[name], X, BETA, 1.0, cov=cov).variance)
            simulated = slope_error(jr.fit(estimator, X, samples, weights=row_weights), BETA)
            findings.agrees(f"{errors} errors: {name} has its exact variance", simulated, exact)
            findings.rows.append({"errors": errors, "estimator": name, "variance": exact, "simulated": simulated})
            ax.bar(name, exact, width=0.6, color=COLOURS[0] if name == best else "0.8")
            draw_simulated(ax, name, simulated, "black")
        ax.set(title=f"{errors.capitalize()} errors", ylabel="variance: exact (bars) and simulated (points)")
    return findings
