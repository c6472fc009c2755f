"""Which estimator predicts best on real data?"""

import numpy as np
from sklearn import linear_model
from sklearn.datasets import load_diabetes

import jaxreg as jr
from experiments.findings import COLOURS, Findings, Settings, average, draw_simulated
from jaxreg import plot

FOLDS = 5


def run(settings: Settings) -> Findings:
    data = load_diabetes(scaled=False)
    X, y = data.data, data.target
    findings = Findings(
        f"The diabetes data of Efron, Hastie, Johnstone and Tibshirani (2004), as scikit-learn ships them: {len(y)} "
        f"patients, {X.shape[1]} predictors, and the disease's progression after a year. Errors are from {FOLDS} "
        "shuffled folds, with scaling and tuning inside each. Their standard errors treat the patients as "
        "independent, so they are rough. The df and the predictors kept are those of a fit to all rows."
    )
    estimators = {
        "OLS": jr.OLS(),
        "ridge": jr.Tuned(jr.Ridge(standardize=True)),
        "lasso": jr.Tuned(jr.Lasso(standardize=True)),
        "elastic net": jr.Tuned(jr.ElasticNet(l2=10.0, standardize=True)),
        "PCR": jr.Tuned(jr.PCR(standardize=True)),
        "early stopping": jr.Tuned(jr.GradientDescent(standardize=True)),
        "stepwise": jr.Stepwise(),
        "best subset": jr.Tuned(jr.BestSubset()),
    }
    folds = jr.KFold(FOLDS, settings.key())
    losses = {name: (np.asarray(jr.cv_predict(each, X, y, cv=folds)) - y) ** 2 for name, each in estimators.items()}
    fits = {name: jr.fit(each, X, y) for name, each in estimators.items()}
    gaps, trace = findings.panels(2)
    for name, fit in fits.items():
        gap = average(losses[name] - losses["OLS"])
        row = {"estimator": name, "held-out MSE": average(losses[name]), "minus that of OLS": gap}
        findings.rows.append(row | {"df": fit.df, "predictors kept": np.count_nonzero(fit.coef)})
        draw_simulated(gaps, name, gap, COLOURS[0])
    findings.holds("Every estimator predicts better than the mean", [each.mean() < y.var() for each in losses.values()])

    scales = X.std(0)
    peers = {
        "OLS": linear_model.LinearRegression(),
        "ridge": linear_model.Ridge(float(fits["ridge"].lam)),
        "lasso": linear_model.Lasso(float(fits["lasso"].lam) / (2 * len(y)), tol=1e-12, max_iter=100_000),
    }
    for name, peer in peers.items():
        findings.equal(
            f"{name} agrees with scikit-learn", fits[name].coef * scales, peer.fit(X / scales, y).coef_, 1e-6
        )

    gaps.axhline(0, color="0.6", linewidth=0.8)
    gaps.tick_params("x", labelrotation=40)
    gaps.set(title="Against OLS, on the same folds", ylabel="difference in held-out MSE")
    plot.trace(jr.path(jr.Lasso(), X / scales, y), ax=trace).set(title="The lasso, on standardised columns")
    legend = trace.get_legend()
    lines, labels = legend.legend_handles, [text.get_text() for text in legend.get_texts()]
    names = {f"column {index}": name for index, name in enumerate(data.feature_names)}
    trace.legend(
        lines, [names.get(each, each) for each in labels], frameon=False, loc="upper left", bbox_to_anchor=(1, 1)
    )
    return findings
