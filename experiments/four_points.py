"""What does ridge do to four points, as a penalty and as a constraint?"""

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Circle

import jaxreg as jr
from experiments.findings import COLOURS, Findings, Settings, tidy
from jaxreg import plot

X = np.array([[-2, -2.5], [-1, -0.5], [0, 0.5], [3, 7.5]])
Y = np.array([-6.25, -3.25, 1.75, 7.75])
SIGN_CHANGE = 98 / 305
ridge = partial(jr.Ridge, intercept=False)


def draw_constraint(ax: Axes, ols: jr.Fit, shrunk: jr.Fit, bound: float) -> None:
    first, second = np.meshgrid(np.linspace(-2.5, 6, 300), np.linspace(-2.5, 2.5, 300))
    rss = ((np.stack([first, second], -1) @ X.T - Y) ** 2).sum(-1)
    ax.contour(first, second, rss, float(shrunk.rss) * np.array([1, 4, 16]), colors="0.6", linewidths=0.8)
    ax.add_patch(Circle((0, 0), bound**0.5, color=COLOURS[0], alpha=0.15, label=f"sum(b²) ≤ {bound:.2f}"))
    ax.plot(*shrunk.coef, "o", color=COLOURS[0], label="ridge, lam = 1")
    ax.plot(*ols.coef, "s", color=COLOURS[1], label="OLS")
    ax.set(title="Contours of the RSS", xlabel="first coefficient", ylabel="second coefficient", aspect="equal")
    ax.legend(frameon=False, loc="upper right")


def run(settings: Settings) -> Findings:
    findings = Findings(
        f"X = `{X.tolist()}` and y = `{Y.tolist()}`, with no intercept and no standardising. For the MSE of the "
        "coefficients, the OLS fit is taken as the truth, and `sigma^2` is half its RSS."
    )
    ols, shrunk = jr.fit(jr.OLS(intercept=False), X, Y), jr.fit(ridge(1.0), X, Y)
    truth = (X, ols.coef, (ols.rss / 2) ** 0.5)
    best = float(jr.oracle(ridge(), *truth).lam)
    lams = {"OLS": 0.0, "least MSE": best, "sign change": SIGN_CHANGE, "ridge": 1.0}
    bounds, errors = {}, {}
    for name, lam in lams.items():
        fit, errors[name] = jr.fit(ridge(lam), X, Y), jr.risk(ridge(lam), *truth).mse
        bounds[name] = bound = float(jr.convert.to_bound(lam, X, Y, intercept=False))
        constrained = jr.fit(jr.ConstrainedRidge(bound, intercept=False), X, Y)
        findings.equal(f"{name}: the constraint gives the penalty's fit", constrained.coef, fit.coef)
        findings.equal(f"{name}: the bound maps back", jr.convert.from_bound(bound, X, Y, intercept=False), lam)
        row = {"fit": name, "lam": lam, "bound": bound, "coefficients": tidy(fit.coef)}
        findings.rows.append(row | {"fitted values": tidy(jr.predict(fit, X)), "RSS": fit.rss, "MSE": errors[name]})

    findings.equal("OLS gives 23/7 and -1/4", ols.coef, [23 / 7, -1 / 4])
    findings.equal("`lam = 1` gives 361/176 and 207/704", shrunk.coef, [361 / 176, 207 / 704])
    findings.equal("The RSS is 3.669643 and 6.041966", [ols.rss, shrunk.rss], [3.669643, 6.041966], 1e-6)
    findings.equal("The second coefficient is 0 at `lam` = 98/305", jr.fit(ridge(SIGN_CHANGE), X, Y).coef[1], 0)
    findings.equal("The bounds are 10.8584 and 4.2936", [bounds["OLS"], bounds["ridge"]], [10.8584, 4.2936], 1e-4)
    findings.equal("A larger bound gives OLS", jr.fit(jr.ConstrainedRidge(11.0, intercept=False), X, Y).coef, ols.coef)
    findings.equal(
        "The MSE is 1.442 for OLS, 2.295 at `lam = 1`, and least, 1.259, at 0.192",
        [errors["OLS"], errors["ridge"], errors["least MSE"], best],
        [1.442, 2.295, 1.259, 0.192],
        5e-4,
    )

    trace, constraint, risk = findings.panels(3)
    plot.trace(jr.path(ridge(), X, Y, grid=np.geomspace(0.01, 1000, 60)), ax=trace).set(title="The ridge trace")
    draw_constraint(constraint, ols, shrunk, bounds["ridge"])
    grid = np.linspace(0, 1, 51)
    plot.bias_variance(grid, [jr.risk(ridge(lam), *truth) for lam in grid], ax=risk).set(title="If OLS is the truth")
    return findings
