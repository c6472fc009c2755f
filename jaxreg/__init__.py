"""Linear estimators and their error, in pure-functional JAX."""

import os as _os

import jax as _jax

from jaxreg import convert, designs, linear, measures, normal, scenarios
from jaxreg.base.results import Fit, Risk
from jaxreg.base.status import FitWarning, Status
from jaxreg.core.streaming import compress, merge
from jaxreg.designs.design import design
from jaxreg.estimators.constrained import ConstrainedRidge
from jaxreg.estimators.filters import PCR, GradientDescent
from jaxreg.estimators.fitting import fit, path, predict
from jaxreg.estimators.generalised import GLS
from jaxreg.estimators.lasso import ElasticNet, Lasso
from jaxreg.estimators.penalties import PerFeature, PerGroup, PerTarget
from jaxreg.estimators.ridge import OLS, Ridge
from jaxreg.estimators.subsets import BestSubset, Stepwise
from jaxreg.estimators.weight_decay import WeightDecay
from jaxreg.inference.infer import infer
from jaxreg.selection.schemes import GCV, LOO, ByGroup, Evidence, Holdout, KFold
from jaxreg.selection.tuned import Tuned
from jaxreg.selection.validation import cv_curve, cv_error, cv_predict
from jaxreg.simulation.run import simulate
from jaxreg.simulation.scenario import LinearModel, Scenario
from jaxreg.simulation.study import Study
from jaxreg.storage import load, save
from jaxreg.theory.risk import oracle, risk

# jit narrows float64 before a library sees it, and a scoped switch breaks under jit and grad.
if "JAX_ENABLE_X64" not in _os.environ:
    _jax.config.update("jax_enable_x64", True)

__all__ = [
    "GCV",
    "GLS",
    "LOO",
    "OLS",
    "PCR",
    "BestSubset",
    "ByGroup",
    "ConstrainedRidge",
    "ElasticNet",
    "Evidence",
    "Fit",
    "FitWarning",
    "GradientDescent",
    "Holdout",
    "KFold",
    "Lasso",
    "LinearModel",
    "PerFeature",
    "PerGroup",
    "PerTarget",
    "Ridge",
    "Risk",
    "Scenario",
    "Status",
    "Stepwise",
    "Study",
    "Tuned",
    "WeightDecay",
    "compress",
    "convert",
    "cv_curve",
    "cv_error",
    "cv_predict",
    "design",
    "designs",
    "fit",
    "infer",
    "linear",
    "load",
    "measures",
    "merge",
    "normal",
    "oracle",
    "path",
    "predict",
    "risk",
    "save",
    "scenarios",
    "simulate",
]
