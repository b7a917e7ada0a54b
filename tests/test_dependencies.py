"""Each package that the source imports is a declared dependency with a lower bound."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
REQUIREMENTS = PROJECT["dependencies"] + [
    requirement
    for extra, requirements in PROJECT["optional-dependencies"].items()
    if extra not in ("all", "dev")
    for requirement in requirements
]


def normalize_name(requirement):
    return re.sub(r"[_.]", "-", re.match(r"[\w.-]+", requirement)[0]).lower()


def list_imported_packages():
    modules = set()
    for path in (ROOT / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                modules.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules.add(node.module)
    # `annotationlib` is in the standard library from Python 3.14.
    excluded = {*sys.stdlib_module_names, "annotationlib", "toolwire"}
    return {module.partition(".")[0] for module in modules} - excluded


def test_imported_packages_are_declared():
    declared, distributions = set(map(normalize_name, REQUIREMENTS)), packages_distributions()
    undeclared = [
        package
        for package in sorted(list_imported_packages())
        if declared.isdisjoint(map(normalize_name, distributions.get(package, [package])))
    ]
    assert undeclared == []


def test_requirements_have_lower_bounds():
    assert [each for each in REQUIREMENTS if ">=" not in each] == []
