"""Which optimizers turn weight decay into ridge?"""

import warnings

import numpy as np
import optax

import jaxreg as jr
from experiments.findings import Findings, Settings
from jaxreg import plot

N, LAM, MOMENTUM, STEPS = 100, 30.0, 0.9, 1000
BETA = np.array([1.0, -0.5, 0.25, 0.0, 0.75])


def recipes() -> dict[str, tuple[optax.GradientTransformation | None, float | None]]:
    """Each optimizer, and the `lam` of the ridge fit that it should reach, if there is one."""
    rate = float(jr.convert.to_weight_decay(LAM, N))
    decay = optax.add_decayed_weights(rate)
    return {
        "L-BFGS, penalty in the loss": (None, LAM),
        "decay, then SGD": (optax.chain(decay, optax.sgd(0.05)), LAM),
        "decay, then momentum": (optax.chain(decay, optax.sgd(0.02, MOMENTUM)), LAM),
        "decay, then Adam": (optax.chain(decay, optax.adam(0.02)), LAM),
        "momentum, then decay": (optax.chain(optax.trace(MOMENTUM), decay, optax.sgd(0.02)), LAM * (1 - MOMENTUM)),
        "AdamW": (optax.adamw(0.02, weight_decay=rate), None),
    }


def run(settings: Settings) -> Findings:
    findings = Findings(
        f"At most {STEPS} full-batch steps on {N} rows, with the decay that matches `lam` = {LAM:g}, and momentum "
        f"{MOMENTUM}. Distances are relative. The nearest ridge fit is sought on a fine grid of `lam`."
    )
    rng = settings.rng()
    X = rng.normal(size=(N, len(BETA)))
    y = X @ BETA + rng.normal(size=N)
    grid = LAM * np.geomspace(1e-3, 10, 401)
    path, ridge = np.asarray(jr.path(jr.Ridge(), X, y, grid=grid).coef), jr.fit(jr.Ridge(LAM), X, y).coef

    fits = {}
    for name, (optimizer, reached) in recipes().items():
        decay = "loss" if optimizer is None else "optimizer"
        with warnings.catch_warnings():
            # Two recipes are here because they do not converge to this ridge fit.
            warnings.simplefilter("ignore", jr.FitWarning)
            fits[name] = fit = jr.fit(jr.WeightDecay(LAM, optimizer, decay=decay, max_steps=STEPS, history=True), X, y)
        distance = np.linalg.norm(fit.coef - ridge) / np.linalg.norm(ridge)
        if reached is None:
            findings.holds(f"{name} stays over 1% from ridge, and is flagged", distance > 0.01 and not fit.status.ok)
        else:
            target = jr.fit(jr.Ridge(reached), X, y).coef
            findings.equal(f"{name} reaches ridge at `lam` = {reached:g}", fit.coef, target, tolerance=1e-7)
        row = {"recipe": name, "converged": "yes" if fit.status.ok else "no", "steps": fit.steps}
        nearest = grid[np.linalg.norm(path - np.asarray(fit.coef), axis=1).argmin()]
        findings.rows.append(row | {"distance from ridge": f"{distance:.1e}", "lam of the nearest ridge fit": nearest})
    plot.convergence(fits, ax=findings.panels(1)[0])
    return findings
