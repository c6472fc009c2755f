"""scikit-learn's `LinearRegression`, `Ridge` and `RidgeCV`, fitted by jaxreg.

They inherit scikit-learn's constructors, so the parameters and their defaults are those of the installed version.

>>> Ridge(alpha=1.0).fit([[0], [1], [2], [3]], [1, 3, 2, 6]).intercept_.round(3).tolist()
1.25
"""

from jaxreg.sklearn.estimators import LinearRegression, Ridge, RidgeCV

__all__ = ["LinearRegression", "Ridge", "RidgeCV"]
