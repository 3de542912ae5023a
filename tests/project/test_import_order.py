"""Imports run one way, including those inside functions and under `TYPE_CHECKING`."""

import ast
import graphlib

import pytest

from tests.project import ROOT

# A package may import only itself and the packages before it.
PACKAGE_ORDER = [
    *("utils", "checkpoints", "tokenizers", "layers", "models", "data", "runtimes", "inference"),
    *("training", "tasks", "compression", "search", "inspection", "export", "workflows"),
    *("serving", "commands"),
]
ALLOWED_NAMES = {"__version__", "__file__"}
# `BaseTokenizer.from_pretrained` returns an instance of whichever subclass the model requires.
FACTORY_MODULE, FACTORY_IMPORT = "keras_bert.tokenizers.base", "keras_bert.tokenizers.loading"
SOURCE_FILES = {
    ".".join(["keras_bert", *path.relative_to(root).with_suffix("").parts]): path
    for root, pattern in [(ROOT / "keras_bert", "*/"), (ROOT, "export/"), (ROOT, "serving/")]
    for directory in root.glob(pattern)
    if root == ROOT or not directory.is_symlink()
    for path in directory.rglob("*.py")
}
MODULES = {name.removesuffix(".__init__"): path for name, path in SOURCE_FILES.items()}


def find_imported_modules(source):
    """Returns the modules of `MODULES` that `source` imports, and `keras_bert` itself."""
    modules = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            modules |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"line {node.lineno}: a relative import"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            modules |= {name if name in MODULES else node.module for name in names}
    return modules & {"keras_bert", *MODULES}


def get_package(module):
    return module.split(".")[1]


@pytest.fixture(scope="module")
def import_graph():
    return {name: find_imported_modules(path.read_text()) for name, path in MODULES.items()}


def test_import_finder_sees_function_level_imports():
    source = "def load():\n    from keras_bert import export\n    import keras_bert.tasks.base"
    assert find_imported_modules(source) == {"keras_bert.export", "keras_bert.tasks.base"}


def test_package_order_lists_every_package():
    assert set(map(get_package, MODULES)) == set(PACKAGE_ORDER)


def test_packages_import_only_earlier_packages(import_graph):
    violations = [
        f"{module} imports {imported}"
        for module, imports in import_graph.items()
        for imported in sorted(imports - {"keras_bert"})
        if PACKAGE_ORDER.index(get_package(imported)) > PACKAGE_ORDER.index(get_package(module))
    ]
    assert violations == []


def test_library_uses_only_version_of_top_level_package(import_graph):
    """The other names of `keras_bert` load any package lazily, which would bypass the order."""
    violations = []
    for module in (name for name, imports in import_graph.items() if "keras_bert" in imports):
        for node in ast.walk(ast.parse(MODULES[module].read_text())):
            names = set()
            if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "keras_bert":
                names = {node.attr}
            elif isinstance(node, ast.ImportFrom) and node.module == "keras_bert":
                names = {alias.name for alias in node.names} - set(PACKAGE_ORDER)
            violations += [f"{module} uses keras_bert.{name}" for name in names - ALLOWED_NAMES]
    assert violations == []


def test_modules_have_no_import_cycle(import_graph):
    graph = import_graph | {FACTORY_MODULE: import_graph[FACTORY_MODULE] - {FACTORY_IMPORT}}
    assert len([*graphlib.TopologicalSorter(graph).static_order()]) >= len(MODULES)


def test_source_has_python_3_12_syntax():
    for path in MODULES.values():
        assert ast.parse(path.read_text(), path, feature_version=(3, 12))
