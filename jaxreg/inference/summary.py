"""An inference as text."""

from typing import Any

import numpy as np

from jaxreg.base.results import dropped_notes
from jaxreg.base.schema import term_names
from jaxreg.base.tables import aligned


def _number(value: Any, digits: int = 4) -> str:
    return "n/a" if np.isnan(value) else f"{float(value):z.{digits}g}"


def _p_value(value: Any) -> str:
    return "<1e-16" if value < 1e-16 else _number(value, 3)


def _rows(names: list[str], estimates: Any) -> list[list[str]]:
    columns = [map(_number, np.ravel(part)) for part in (estimates.estimate, estimates.stderr)]
    if estimates.unbiased:
        columns += [map(_number, np.ravel(estimates.t)), map(_p_value, np.ravel(estimates.p))]
    columns += [map(_number, limit) for limit in np.reshape(estimates.confint, (-1, 2)).T]
    return [list(row) for row in zip(names, *columns, strict=True)]


def summary(result: Any) -> str:
    slopes, tail = result.slopes, 50 * (1 - result.slopes.level)
    header = ["", "estimate", "std. error", *(["t", "p"] if slopes.unbiased else []), f"{tail:g}%", f"{100 - tail:g}%"]
    rows = [] if result.intercept is None else _rows(["intercept"], result.intercept)
    rows += _rows(term_names(result.fit.names, len(slopes.estimate)), slopes)
    lines = [
        f"{'Least squares' if slopes.unbiased else 'Ridge'}, with {result.kind} standard errors\n",
        aligned(header, rows),
        f"\nResidual standard error: {_number(result.sigma)} on {_number(result.df_residual, 8)} degrees of freedom",
        f"R-squared: {_number(result.r_squared)}, adjusted: {_number(result.adjusted_r_squared)}; "
        f"AIC: {_number(result.aic, 6)}, BIC: {_number(result.bic, 6)}",
    ]
    if slopes.unbiased:
        test = result.f_test()
        lines.append(f"F: {_number(test.statistic)} on {test.constraints} and {test.df:g} df, p: {_p_value(test.p)}")
    else:
        lines.append(
            "Standard errors are conditional on lam and exclude bias, so intervals cover less often than stated."
        )
    lines += dropped_notes(result.fit.dropped)
    if not result.status.ok:
        lines.append(f"{result.status}: n/a marks what the data do not determine.")
    return "\n".join(lines)
