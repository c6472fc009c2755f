"""The estimator behind each name of `--method`."""

from typing import Any

import jaxreg as jr

METHODS = ("ols", "ridge", "lasso", "pcr", "stepwise")
_PENALISED = {"ridge": jr.Ridge, "lasso": jr.Lasso}


def estimator_for(method: str, lam: float | None = None, standardize: bool = True) -> Any:
    if lam is not None:
        if method not in _PENALISED:
            raise ValueError(f"--lam is for ridge and the lasso. {method} has no penalty.")
        return _PENALISED[method](lam, standardize=standardize)
    if method == "ols":
        return jr.OLS(standardize=standardize)
    if method == "stepwise":
        # AIC runs on to an exact fit when columns outnumber rows. A validated size does not.
        return jr.Tuned(jr.Stepwise("forward", standardize=standardize))
    return jr.Tuned(_PENALISED.get(method, jr.PCR)(standardize=standardize))
