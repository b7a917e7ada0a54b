"""The package's layers, and the absence of import cycles."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import toolwire

SOURCE_DIRECTORY = Path(toolwire.__file__).parent
LAYERS = [
    {"_util", "conversation"},
    {"errors"},
    {"calc", "database"},
    {"json_schema", "verification"},
    {"dialects", "definition", "cost"},
    {"models", "tool_search"},
    {"execution"},
    {"run", "tools"},
    {"lab", "viewer", "ui", "gateway", "testing", "events"},
    {"cli"},
    {"__init__", "__main__"},
]
LAYER_INDEXES = {name: index for index, layer in enumerate(LAYERS) for name in layer}
MODULE_PATHS = {
    ".".join(path.relative_to(SOURCE_DIRECTORY).with_suffix("").parts).removesuffix(
        ".__init__"
    ): path
    for path in SOURCE_DIRECTORY.rglob("*.py")
}


def find_imports(path):
    """Yield each Toolwire module that `path` imports, lazily or for type checking too."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{path} has a relative import"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                package, _, name = (prefix + alias.name).partition(".")
                if package == "toolwire":
                    yield name if name in MODULE_PATHS else name.rpartition(".")[0] or "__init__"


IMPORTS = {module: set(find_imports(path)) for module, path in MODULE_PATHS.items()}
PACKAGE_IMPORTS = {
    (module.partition(".")[0], imported.partition(".")[0])
    for module, imports in IMPORTS.items()
    for imported in imports
}


def test_no_package_imports_from_a_higher_layer():
    assert {(a, b) for a, b in PACKAGE_IMPORTS if LAYER_INDEXES[a] < LAYER_INDEXES[b]} == set()


def test_modules_have_no_import_cycle():
    assert len(list(TopologicalSorter(IMPORTS).static_order())) == len(IMPORTS)


def test_packages_have_no_import_cycle():
    graph = {name: {b for a, b in PACKAGE_IMPORTS if a == name != b} for name in LAYER_INDEXES}
    assert len(list(TopologicalSorter(graph).static_order())) == len(graph)


def test_gateway_cannot_run_a_tool():
    imported = {b for a, b in PACKAGE_IMPORTS if a == "gateway"}
    assert imported
    assert not imported & {"run", "execution", "tools", "lab", "viewer", "testing", "events"}
