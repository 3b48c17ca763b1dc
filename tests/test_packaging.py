import ast
import graphlib
import importlib.metadata
import importlib.util
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PROJECT = PYPROJECT["project"]
FOLDERS = PYPROJECT["tool"]["setuptools"]["package-dir"]
SOURCES = [path for folder in FOLDERS.values() for path in (ROOT / folder).rglob("*.py")]


def declared(*extras):
    optional = (line for extra in extras for line in PROJECT["optional-dependencies"][extra])
    return [Requirement(line) for line in (*PROJECT["dependencies"], *optional)]


def imported(path):
    """The top-level names that a file imports, other than relatively."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


@pytest.mark.parametrize("python", ["3.11", "3.12", "3.13"])
def test_requirements_pin_every_dependency_within_its_range(python):
    environment = {"python_version": python, "python_full_version": f"{python}.0"}
    pins = {}
    for line in (ROOT / "requirements.txt").read_text().splitlines():
        if text := line.partition("#")[0].strip():
            pin = Requirement(text)
            (exact,) = pin.specifier
            assert exact.operator == "==", line
            if not pin.marker or pin.marker.evaluate(environment):
                pins[canonicalize_name(pin.name)] = exact.version
    for wanted in declared("dev", "rl", "pretrained"):
        assert pins[canonicalize_name(wanted.name)] in wanted.specifier, wanted


def test_the_source_imports_only_what_an_install_brings():
    """So the launch scripts import each other relatively: once installed, there is no `launch`."""
    extras = set(PROJECT["optional-dependencies"]) - {"dev"}
    names = {canonicalize_name(requirement.name) for requirement in declared(*extras)}
    names |= {"markupsafe", "gymnasium"}  # Their types are part of jinja2's and gymnax's API.
    providers = importlib.metadata.packages_distributions()
    undeclared = {
        (path.relative_to(ROOT).as_posix(), module)
        for path in SOURCES
        for module in imported(path)
        if module not in {*sys.stdlib_module_names, "cl_jax", "n_gram"}
        and names.isdisjoint(map(canonicalize_name, providers.get(module, [module])))
    }
    assert not undeclared


@pytest.mark.parametrize("script", PROJECT["scripts"])
def test_each_console_script_names_a_function(script):
    target, function = PROJECT["scripts"][script].split(":")
    package, module = target.split(".")
    tree = ast.parse((ROOT / FOLDERS[package] / f"{module}.py").read_text(encoding="utf-8"))
    assert function in [node.name for node in tree.body if isinstance(node, ast.FunctionDef)]


def test_every_package_is_marked_as_typed():
    assert all((ROOT / folder / "py.typed").is_file() for folder in FOLDERS.values())


LAYERS = (  # from the bottom
    {"errors", "digest", "storage", "cores"},
    {"data"},
    {"objectives"},
    {"problem"},
    {"models"},
    {"context", "memory"},
    {"analysis"},
    {"strategies"},
    {"training", "report"},
    {"experiment", "learner", "inspection"},
    {"rl"},
)


def module_graph():
    """What each module imports from the project, late imports included."""
    names = {".".join(p.relative_to(ROOT).with_suffix("").parts): p for p in SOURCES}
    graph = {}
    for name, path in names.items():
        found = set()
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                relative = "." * node.level + (node.module or "")
                base = importlib.util.resolve_name(relative, name.rpartition(".")[0])
                found |= {base, *(f"{base}.{alias.name}" for alias in node.names)}
        graph[name] = found & names.keys()
    return graph


def test_imports_run_downwards_with_no_cycle():
    graph = module_graph()
    graphlib.TopologicalSorter(graph).prepare()
    level = {part: at for at, layer in enumerate(LAYERS) for part in layer}
    for name, imports in graph.items():
        package, part = name.split(".")[:2]
        for other_package, other, *_ in (one.split(".") for one in imports):
            assert package in (other_package, "launch"), name
            if package == "cl_jax" and part not in ("__init__", other):
                assert level[other] < level[part], f"{name} imports {other}"
