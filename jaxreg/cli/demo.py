"""`jaxreg demo`: the whole story on four points."""

import argparse
import importlib.util
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxreg as jr
from jaxreg.base.tables import aligned

X = [[-2, -2.5], [-1, -0.5], [0, 0.5], [3, 7.5]]
Y = [-6.25, -3.25, 1.75, 7.75]
LAMS = (0.0, 0.1, 0.2, 0.5, 1.0)
REPLICATES = 100_000
PARTS = {"bias2": "squared bias", "variance": "variance", "mse": "MSE"}


def run(options: argparse.Namespace) -> None:
    figure = options.figure
    device = jax.devices()[0]
    print(f"jaxreg demo, on {device.device_kind} (JAX {jax.__version__}, back end {device.platform})")
    ols = _show_fits()
    beta, sigma = ols.coef, float(ols.rss / 2) ** 0.5

    @jax.jit
    def exact(lam: Any) -> jr.Risk:
        return jr.risk(_ridge(lam), X, beta, sigma)

    simulated = _show_risk(exact, beta, sigma)
    best = _show_best_lam(exact, beta, sigma)
    histories = _show_optimizers()
    if importlib.util.find_spec("matplotlib") is None:
        print("\nInstall matplotlib to get a figure too.")
        return
    from jaxreg.cli.demo_figure import save_figure

    grid = jnp.linspace(0, max(LAMS), 200)
    save_figure(figure, PARTS, grid, jax.vmap(exact)(grid), dict(zip(LAMS, simulated, strict=True)), best, histories)
    print(f"\nSaved {figure}")


def _ridge(lam: Any) -> jr.Ridge:
    return jr.Ridge(lam, intercept=False)


def _numbers(values: Any, digits: int = 4) -> str:
    return " ".join(f"{value:{digits + 3}.{digits}f}" for value in np.asarray(values))


def _show_fits() -> jr.Fit:
    print("\n1. Four points, two collinear columns. Ridge turns the second coefficient positive.\n")
    fits = {"OLS": jr.fit(jr.OLS(intercept=False), X, Y), "ridge, lam = 1": jr.fit(_ridge(1.0), X, Y)}
    rows = [[name, _numbers(fit.coef), _numbers(jr.predict(fit, X)), f"{fit.rss:.6f}"] for name, fit in fits.items()]
    print(aligned(["fit", "coefficients", "fitted values", "RSS"], rows))
    return fits["OLS"]


def _show_risk(exact: Any, beta: Any, sigma: float) -> list[jr.Risk]:
    print(f"\n2. With OLS as the truth: exact risk, and {REPLICATES:,} simulated data sets (standard error).\n")
    estimators = {f"{lam:g}": _ridge(lam) for lam in LAMS}
    study = jr.simulate(jax.random.key(0), jr.LinearModel(beta, sigma, X=X), estimators, replicates=REPLICATES)
    simulated = [study.risk(name) for name in estimators]
    rows = []
    for lam, risk in zip(LAMS, simulated, strict=True):
        rows.append([f"{lam:g}"])
        for part in PARTS:
            rows[-1].append(f"{getattr(exact(lam), part):.3f}")
            rows[-1].append(f"{getattr(risk, part):z.3f} ({getattr(risk.mcse, part):.3f})")
    print(aligned(["lam", *(title for name in PARTS.values() for title in (name, "simulated"))], rows))
    return simulated


def _show_best_lam(exact: Any, beta: Any, sigma: float) -> float:
    print("\n3. The MSE falls at lam = 0, so some ridge beats OLS. Newton's method on jax.grad finds the best.\n")
    slope_and_bend = jax.jit(jax.value_and_grad(jax.grad(lambda lam: exact(lam).mse)))
    lam, rows = 0.0, []
    for step in range(6):
        slope, bend = slope_and_bend(lam)
        rows.append([str(step), f"{lam:.6f}", f"{exact(lam).mse:.6f}", f"{slope:.1e}"])
        lam -= float(slope / bend)
    print(aligned(["step", "lam", "MSE", "dMSE/dlam"], rows))
    print(f"\njaxreg.oracle gives lam = {jr.oracle(_ridge(1.0), X, beta, sigma).lam:.6f}.")
    return lam


def _show_optimizers() -> dict[str, Any]:
    print("\n4. Weight decay at lam = 1. SGD and Adam reach ridge; AdamW's decoupled decay does not.\n")
    options: dict[str, Any] = {"intercept": False, "history": True, "max_steps": 30_000}
    adamw = optax.adamw(1e-2, weight_decay=jr.convert.to_weight_decay(1.0, len(X)))
    estimators = {
        "SGD": jr.WeightDecay(1.0, optax.sgd(0.5), **options),
        "Adam": jr.WeightDecay(1.0, optax.adam(1e-2), **options),
        "AdamW": jr.WeightDecay(1.0, adamw, decay="optimizer", **options),
    }
    with warnings.catch_warnings(action="ignore", category=jr.FitWarning):  # The table reports it.
        fits: dict[str, Any] = {name: jr.fit(estimator, X, Y) for name, estimator in estimators.items()}
    rows = [["closed form", _numbers(jr.fit(_ridge(1.0), X, Y).coef, 6), "", "", ""]]
    for name, fit in fits.items():
        verdict = "ridge" if fit.status.ok else "not ridge"
        rows.append([name, _numbers(fit.coef, 6), f"{fit.steps}", f"{fit.history.distance[-1]:.1e}", verdict])
    print(aligned(["method", "coefficients", "steps", "distance", "verdict"], rows))
    return {name: fit.history.distance for name, fit in fits.items()}
