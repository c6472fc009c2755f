"""Which estimators cut variance by dropping predictors?"""

import numpy as np

import jaxreg as jr
from experiments.findings import COLOURS, Findings, Settings, average, part
from jaxreg import plot

N, COMPONENTS = 60, 4
BETA = np.array([2.0, -1.5, 1.0, 0.0, 0.0, 0.0, 0.0, 0.0])
LINEAR = {"OLS": jr.OLS(), "ridge": jr.Ridge(3.0), "PCR": jr.PCR(COMPONENTS)}
SELECTING = {"lasso": jr.Lasso(15.0), "stepwise": jr.Stepwise(criterion="bic")}


def run(settings: Settings) -> Findings:
    replicates = settings.replicates(quick=2000, full=20_000)
    findings = Findings(
        f"{replicates:,} replicates on a fixed X of {N} rows, with slopes `{BETA.tolist()}` and sigma = 1. Ridge has "
        f"`lam` = {LINEAR['ridge'].lam:g}, the lasso {SELECTING['lasso'].lam:g}, PCR {COMPONENTS} components, and "
        "stepwise selection uses BIC."
    )
    rng = settings.rng()
    X, estimators = rng.normal(size=(N, len(BETA))), LINEAR | SELECTING
    study = jr.simulate(settings.key(), jr.LinearModel(BETA, X=X), estimators, replicates=replicates)

    shares, errors = findings.panels(2)
    for (name, estimator), colour, marker in zip(estimators.items(), COLOURS, "osD^v", strict=False):
        risk, kept = study.risk(name), np.asarray(study.estimates[name]) != 0
        row = {"estimator": name, "predictors kept": average(kept.sum(1)), "squared bias": part(risk, "bias2")}
        findings.rows.append(row | {"variance": part(risk, "variance"), "MSE": part(risk, "mse")})
        if name in LINEAR:
            findings.agrees(f"{name} has its exact MSE", part(risk, "mse"), jr.risk(estimator, X, BETA, 1.0).mse)
            findings.holds(f"{name} never drops a predictor", kept)
        else:
            findings.holds(f"{name} drops over one predictor on average", (~kept).sum(1).mean() > 1)
        if name != "OLS":
            findings.holds(f"{name} has less variance than OLS", risk.variance < study.risk("OLS").variance)
        shares.plot(kept.mean(0), marker=marker, markersize=7, fillstyle="none", linewidth=1, color=colour, label=name)
    minor_directions = np.linalg.svd(X - X.mean(0)).Vh[COMPONENTS:]
    findings.equal("Whatever y is, PCR stays in X's leading directions", study.estimates["PCR"] @ minor_directions.T, 0)

    shares.set(title="How often each predictor is kept", xlabel="true slope", ylabel="share", ylim=(0, 1.05))
    shares.set_xticks(range(len(BETA)), [f"{slope:g}" for slope in BETA])
    shares.legend(frameon=False)
    plot.measures(study, "empirical_se", ax=errors).set(title="The spread of each slope")
    return findings
