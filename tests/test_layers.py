"""Imports point down only."""

import ast
from pathlib import Path

import jaxreg

LAYERS = [
    {"base"},
    {"core"},
    {"estimators", "theory", "convert", "linear"},
    {"selection", "inference", "simulation", "designs", "normal", "measures", "scenarios"},
    {"cli", "plot", "sklearn", "frames", "storage", "__init__", "__main__"},
]
OPTIONAL = {"matplotlib", "sklearn", "pandas", "polars", "duckdb", "statsmodels"}
LEVELS = {name: level for level, names in enumerate(LAYERS) for name in names}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module.split(".")


def test_imports_point_down_and_optional_packages_stay_at_the_edges():
    root = Path(jaxreg.__file__).parent
    for path in root.rglob("*.py"):
        level = LEVELS[path.relative_to(root).parts[0].removesuffix(".py")]
        for package, *inner in imports(path):
            if package == "jaxreg":
                assert LEVELS[inner[0] if inner else "__init__"] <= level, f"{path} imports {inner}"
            assert package not in OPTIONAL or level == len(LAYERS) - 1, f"{path} imports {package}"
            assert "_src" not in inner
