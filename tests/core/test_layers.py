"""Imports point down the layers, never up."""

import ast
from pathlib import Path

import keras_coco_metrics as kcm

PACKAGE = Path(kcm.__file__).parent
# What each folder may import from the package. The modules above these folders wire them together.
MAY_IMPORT = {
    "metrics": {"metrics", "reporting", "data", "core"},
    "reporting": {"reporting", "data", "core"},
    "data": {"data", "core"},
    "core": {"core"},
}


def imports(folder):
    for path in (PACKAGE / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert not getattr(node, "level", 0), f"{path} has a relative import"
                module = [node.module] if isinstance(node, ast.ImportFrom) else []
                yield from (".".join([*module, alias.name]).split(".") for alias in node.names)


def test_imports_point_down():
    for folder, allowed in MAY_IMPORT.items():
        used = {"".join(parts[1:2]) for parts in imports(folder) if parts[0] == PACKAGE.name}
        assert folder in used
        assert used <= allowed, folder


def test_the_core_knows_nothing_of_keras_files_or_the_reference():
    assert not {parts[0] for parts in imports("core")} & {"keras", "pycocotools", "os", "pathlib", "json"}
