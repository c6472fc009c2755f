"""`jaxreg fit`."""

import argparse
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

import jaxreg as jr
from jaxreg.base.status import troubles
from jaxreg.base.tables import aligned
from jaxreg.cli.methods import estimator_for
from jaxreg.cli.output import check_outputs, print_json
from jaxreg.cli.training import Training, read_training

_HEADINGS = {"coefficients": "estimate", "std_errors": "std. error", "p_values": "p"}
_INTERCEPT = "(intercept)"


def run(options: argparse.Namespace) -> None:
    check_outputs([options.file], options.save, options.plot)
    estimator = estimator_for(options.method, options.lam, options.standardize)
    if options.plot:
        from jaxreg.cli import figures

        figures.check_format(options.plot)
    data = read_training(options)
    inference = jr.infer(estimator, data.X, data.y, weights=data.weights) if options.method == "ols" else None
    fit = inference.fit if inference else jr.fit(estimator, data.X, data.y, weights=data.weights)
    fit = replace(fit, schema=replace(fit.schema, targets=(data.target,), dropped=data.dropped))
    terms, measures = _terms(fit, inference), _measures(options.method, fit, data)
    if options.save:
        jr.save(options.save, replace(inference, fit=fit) if inference else fit)
    if options.plot:
        figures.save_fit(options.plot, fit, estimator, data)

    if options.json:
        facts = {"method": options.method, "standardize": options.standardize, **data.facts(), **measures}
        flags = [trouble.name for trouble in troubles((inference or fit).status)]
        print_json(facts | {"flags": flags, "intercept": terms["coefficients"].pop(_INTERCEPT), **terms})
        return
    rows = [[name, *(f"{values[name]:z.6g}" for values in terms.values())] for name in terms["coefficients"]]
    print(f"{options.method}: {data.title()}\n")
    print(aligned(["term", *(_HEADINGS[key] for key in terms)], rows), end="\n\n")
    print(", ".join(f"{name}: {value:z.6g}" for name, value in measures.items()), *data.notes(), sep="\n")


def _terms(fit: jr.Fit, inference: Any) -> dict[str, dict[str, float]]:
    names, values = [_INTERCEPT, *(fit.names or ())], {"coefficients": (fit.intercept, fit.coef)}
    if shared := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"Two terms would have the name {shared[0]!r}. Rename the column.")
    if inference:
        values["std_errors"] = inference.intercept.stderr, inference.stderr
        values["p_values"] = inference.intercept.p, inference.p
    return {
        key: dict(zip(names, np.append(*map(np.asarray, parts)).tolist(), strict=True)) for key, parts in values.items()
    }


def _measures(method: str, fit: jr.Fit, data: Training) -> dict[str, float]:
    weights = np.ones_like(data.y) if data.weights is None else data.weights
    total, rss = float(weights @ (data.y - np.average(data.y, weights=weights)) ** 2), float(fit.rss)
    setting = {} if method == "ols" else {fit.setting: float(fit.lam)}
    return setting | {"df": float(fit.df), "rss": rss, "r_squared": 1 - rss / total if np.ptp(data.y) else np.nan}
