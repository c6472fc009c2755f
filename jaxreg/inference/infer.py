"""`infer`."""

import math
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxreg.base.alignment import require_aligned
from jaxreg.base.arrays import matmul, namespace, poison, reciprocal, safe_sqrt, sum_squares
from jaxreg.base.branches import without_fallbacks
from jaxreg.base.inputs import as_level
from jaxreg.base.labels import Labels
from jaxreg.base.record import record, static
from jaxreg.base.results import Fit
from jaxreg.base.rows import Rows
from jaxreg.base.schema import NO_SCHEMA
from jaxreg.base.shapes import ArrayLike, Floats, PerRow, Square
from jaxreg.base.status import Status, Trouble, flag
from jaxreg.base.tracing import broadcasting, host_or_compiled, on_host, to_jax
from jaxreg.core.compress import compress_rows, row_weights
from jaxreg.core.refine import is_cheap
from jaxreg.core.whitening import whitening
from jaxreg.estimators import penalties
from jaxreg.estimators.contract import Estimator, require_estimator
from jaxreg.estimators.fitting import as_given, report
from jaxreg.estimators.generalised import GLS
from jaxreg.estimators.ridge import OLS, Quadratic, Ridge, fit_compressed
from jaxreg.inference import covariance as sandwich
from jaxreg.inference.covariance import LEVERAGE_POWERS, Covariance, Frame
from jaxreg.inference.result import PER_ROW, Estimates, Inference


@record
class _Options:
    kind: str = static()
    level: float = static()
    clusters: Labels | None = static()


@broadcasting
def infer(
    estimator: Estimator,
    X: ArrayLike,
    y: ArrayLike,
    *,
    cov: str = "classical",
    weights: ArrayLike = None,
    clusters: Any = None,
    level: float = 0.95,
    missing: str = "error",
) -> Inference:
    """Fit one target, and give standard errors, tests, intervals and diagnostics. It prints as a table.

    Ridge, tuned or not, gets a covariance that is conditional on `lam` and excludes bias, and no p-values.

    Args:
        estimator: `OLS`, `GLS`, or ridge in any of its forms.
        X: `(n, p)`.
        y: `(n,)`.
        cov: `"classical"`, `"HC0"` to `"HC3"`, or `"cluster"`, which passing `clusters` implies.
        weights: Precision weights: row i has variance `sigma**2 / weights[i]`.
        clusters: One label per row. Intervals and tests then have one degree of freedom fewer than the clusters.
        level: Of the intervals.
        missing: As for `fit`. The values for a dropped row are NaN.
    """
    require_aligned(X, clusters, "clusters")
    named = as_given(require_estimator(estimator), X, y, weights, missing).dense()
    if not isinstance(named.data, Rows):
        raise ValueError("infer needs the rows, which compressed data no longer have. Pass X and y.")
    rows = named.data
    if rows.responses > 1:
        raise ValueError(f"infer takes one target, but y has {rows.responses}. Map it over them with jax.vmap.")
    given = rows = replace(rows, single=True)
    options, checked = _options(cov, clusters, level, len(rows.y)), require_estimator(estimator).checked(rows)
    if isinstance(checked, GLS):
        if options.kind != "classical":
            raise ValueError("GLS takes the covariance of the errors as known, so cov must be 'classical'.")
        rows, checked = checked.decorrelate(rows), checked.ordinary
    if not isinstance(checked, Quadratic) and _ridge_in(checked) is None:
        raise ValueError(
            f"{type(getattr(checked, 'estimator', checked)).__name__} selects or drops terms, so naive standard errors "
            "and p-values would be wrong. Use simulate, or choose on some rows and infer with OLS on the others."
        )
    fit = None if isinstance(checked, Quadratic) else checked.fit(rows)
    arguments = (as_quadratic(checked, fit), rows, fit, options)
    tiny = isinstance(checked, OLS) and is_cheap(rows) and on_host(rows)
    result = (tiny and _compiled(*arguments)) or to_jax(_infer(*arguments))
    if isinstance(estimator, GLS):
        result = to_jax(_in_given_rows(result, given))
    report(result.status, given)
    if named.schema is not NO_SCHEMA:
        by_row: Any = {name: named.by_row(getattr(result, name)) for name in PER_ROW}
        result = replace(result, fit=replace(result.fit, schema=named.schema), **by_row)
    return result


def _ridge_in(estimator: Any) -> Ridge | None:
    inner = getattr(estimator, "estimator", estimator)
    inner = getattr(inner, "ridge", inner)
    return inner if isinstance(inner, Ridge) else None


def as_quadratic(estimator: Any, fit: Any) -> Any:
    """The closed form that a tuned, trained or constrained ridge equals, with its `lam` taken as given."""
    if isinstance(estimator, Quadratic):
        return estimator
    ridge = _ridge_in(estimator)
    return ridge and replace(ridge, lam=penalties.with_values(ridge.lam, fit.lam))


def _options(cov: str, clusters: Any, level: float, rows: int) -> _Options:
    kinds = {name.lower(): name for name in ("classical", *LEVERAGE_POWERS, "cluster")}
    if str(cov).lower() not in kinds:
        raise ValueError(f"cov must be one of {', '.join(kinds.values())}, but is {cov!r}.")
    kind = kinds[cov.lower()]
    if clusters is None and kind == "cluster":
        raise ValueError("cov='cluster' needs clusters: one label per row.")
    if clusters is None:
        return _Options(kind, as_level(level), None)
    if kind in LEVERAGE_POWERS:
        raise ValueError(f"cov={cov!r} ignores clusters. Use cov='cluster'.")
    return _Options("cluster", as_level(level), Labels.of(clusters, "clusters").checked(rows, "clusters"))


def _in_given_rows(result: Inference, rows: Rows) -> Inference:
    """Decorrelating mixes the rows, so what belongs to one row, or to the likelihood, is left out."""
    residuals = rows.y[:, 0] - matmul(rows.X.astype(rows.dtype), result.fit.coef) - result.fit.intercept
    names = ("leverage", "cooks_distance", "loo_residuals", "studentized_residuals", "log_likelihood", "aic", "bic")
    blank: Any = {name: getattr(result, name) * np.nan for name in names}
    return replace(result, fitted=rows.y[:, 0] - residuals, residuals=residuals, equal_variances=False, **blank)


def _analyse(estimator: Quadratic, rows: Rows, fit: Fit | None, options: _Options) -> Inference:
    xp, data, weights = namespace(rows.y), compress_rows(rows), row_weights(rows)
    fit = fit_compressed(estimator, data, rows) if fit is None else fit
    problem, lam = estimator.problem(data), penalties.strength(estimator.penalty(data)).reshape(())
    has_mean, unbiased, count = estimator.intercept, isinstance(estimator, OLS), data.count.astype(rows.dtype)
    factor = whitening(problem, lam)
    frame = Frame(factor, jax.tree.map(lambda part: part * has_mean, data.x_mean), has_mean / xp.sqrt(data.weight))
    centre = data.y_mean.value[0] * has_mean
    leverage, residuals = sandwich.row_diagnostics(frame, rows, weights, fit.coef, centre)
    scaled = xp.where(weights > 0, residuals, 0) * safe_sqrt(weights)
    saturated = sandwich.has_leverage_one(frame, rows, weights, leverage, problem.norms)
    slack = poison(saturated, 1 - leverage)

    lost = None if unbiased else matmul(factor.T * (lam * problem.metric), factor)
    freedom, df = sandwich.residual_freedom(count, fit.df, lost)
    exhausted = freedom == 0
    variance = poison(exhausted, fit.rss * reciprocal(freedom))
    middle, df = _middle(options, frame, rows.X, weights, scaled, slack, variance, count, freedom, df, unbiased)
    blind = (
        None if options.clusters is None else sandwich.blind_directions(frame, rows.X, weights, options.clusters.array)
    )
    deficient = (fit.rank < data.columns) & (lam * problem.metric.max() == 0)
    covariance = Covariance(
        frame, poison(exhausted, middle), sandwich.unseen_part(problem, factor, deficient), problem.norms, blind
    )

    terms = xp.eye(data.columns + 1, dtype=rows.dtype)
    combinations = terms[:, 0], terms[:, 1:] - terms[:, :1] * frame.x_mean.value
    full_cov = covariance.of(*combinations, full=True)
    hidden = covariance.is_blind_to(frame.place(*combinations))
    stderr = xp.sqrt(abs(full_cov.diagonal()[1:]))
    unidentified = xp.isnan(stderr if blind is None else replace(covariance, blind=None).of(*combinations)[1:])
    intercept = Estimates(fit.intercept, safe_sqrt(abs(full_cov[0, 0])), df, options.level, unbiased)
    total = problem.residual[0] + sum_squares(problem.targets)[0]
    deviance = count * (xp.log(2 * math.pi * fit.rss / count) + 1) - xp.log(xp.where(weights > 0, weights, 1)).sum()
    deviance = poison(exhausted, deviance)
    undetermined = saturated.any() & (options.kind != "classical") & ~exhausted
    code = fit.status.code | flag(Trouble.no_residual_df, exhausted) | flag(Trouble.exact_row, undetermined)
    code |= flag(Trouble.few_clusters, hidden.any() & ~exhausted)
    return Inference(
        fit=fit,
        slopes=Estimates(fit.coef, stderr, df, options.level, unbiased),
        intercept=intercept if has_mean else None,
        full_cov=full_cov,
        sigma=xp.sqrt(variance),
        df_residual=freedom,
        r_squared=1 - fit.rss / total,
        adjusted_r_squared=1 - variance * (count - has_mean) / total,
        log_likelihood=-deviance / 2,
        aic=deviance + 2 * (fit.df + 1),
        bic=deviance + xp.log(count) * (fit.df + 1),
        fitted=rows.y[:, 0] - residuals,
        residuals=residuals,
        loo_residuals=residuals / slack,
        studentized_residuals=scaled / xp.sqrt(poison(freedom <= 1, slack * fit.rss - scaled**2) / (freedom - 1)),
        leverage=leverage,
        cooks_distance=scaled**2 * leverage / (fit.df * variance * slack**2),
        vif=_inflation(problem, data.spread if has_mean else problem.norms, factor, unidentified & deficient),
        status=Status(code),
        covariance=covariance,
        centre=centre,
        effects=_effects(problem, factor),
        kind=options.kind,
    )


def _effects(problem: Any, factor: Floats) -> Floats:
    effects = matmul(matmul(problem.rows, factor).T, problem.targets)
    return (effects if problem.changes is None else effects + matmul(factor.T, problem.changes.cross))[:, 0]


def _inflation(problem: Any, norms: Floats, factor: Floats, unidentified: Any) -> Floats:
    turned, scaled = matmul(problem.rows, factor), factor * norms[:, None]
    gram = matmul(turned.T, turned)
    if problem.changes is not None:
        gram += matmul(factor.T, matmul(problem.changes.gram, factor))
    return namespace(factor).where(unidentified, np.inf, (matmul(scaled, gram) * scaled).sum(1))


def _middle(
    options: _Options,
    frame: Frame,
    X: Floats,
    weights: PerRow,
    residuals: PerRow,
    slack: PerRow,
    variance: Floats,
    count: Floats,
    freedom: Floats,
    df: Floats,
    unbiased: bool,
) -> tuple[Square, Floats]:
    """The middle of the sandwich, and the degrees of freedom of its t distribution. `residuals` are weighted."""
    xp = namespace(weights)
    if options.kind == "classical" and unbiased:
        return variance * xp.eye(frame.whitening.shape[1] + 1, dtype=variance.dtype), df
    if options.kind == "classical":
        return variance * sandwich.weighted_products(frame, X, weights, xp.ones_like(weights)), df
    if options.clusters is not None:
        middle, clusters = sandwich.cluster_products(frame, X, weights, residuals, options.clusters.array)
        return poison(clusters < 2, middle * clusters / (clusters - 1) * (count - 1) / freedom), clusters - 1
    power = LEVERAGE_POWERS[options.kind]
    middle = sandwich.weighted_products(frame, X, weights, residuals / slack ** (power / 2) if power else residuals)
    return middle * (count / freedom if options.kind == "HC1" else 1), df


_infer, _compiled = host_or_compiled(_analyse), without_fallbacks(_analyse)
