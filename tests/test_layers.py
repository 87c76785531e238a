"""Imports point down the layers and form no circle, and names mean one thing each."""

import ast
import graphlib
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import keras_coco_metrics as kcm

PACKAGE = Path(kcm.__file__).parent
# From the top. A module may import from its own folder and from the layers below.
LAYERS = [{"__init__", "__main__"}, {"cli", "sample"}, {"graphs"}, {"evaluation"}, {"metrics"}, {"reporting"}]
LAYERS += [{"data"}, {"formats"}, {"core"}]
MODULES = {".".join(path.relative_to(PACKAGE).with_suffix("").parts): path for path in PACKAGE.rglob("*.py")}


def nodes(module, kinds):
    return [node for node in ast.walk(ast.parse(MODULES[module].read_text())) if isinstance(node, kinds)]


def imported(module):
    """Dotted names, wherever in the file they are imported, for type checking alone included."""
    for node in nodes(module, ast.Import | ast.ImportFrom):
        assert not getattr(node, "level", 0), f"{module} has a relative import"
        source = [node.module] if isinstance(node, ast.ImportFrom) else []
        yield from (".".join([*source, alias.name]) for alias in node.names)


def own_imports(module):
    for name in imported(module):
        if name.startswith(f"{PACKAGE.name}."):
            name = name.partition(".")[2]
            parent = name.rpartition(".")[0]
            yield next(each for each in (name, f"{name}.__init__", parent, f"{parent}.__init__") if each in MODULES)


def reached_from(module):
    found, waiting = set(), [module]
    while waiting:
        new = set(own_imports(waiting.pop())) - found
        found |= new
        waiting += new
    return found


def depth(module):
    (position,) = [position for position, layer in enumerate(LAYERS) if module.split(".")[0] in layer]
    return position


@pytest.mark.parametrize("module", sorted(MODULES))
def test_imports_point_down(module):
    assert [other for other in own_imports(module) if depth(other) < depth(module)] == []


def test_there_is_no_circle():
    order = graphlib.TopologicalSorter({module: set(own_imports(module)) for module in MODULES}).static_order()
    assert set(order) == set(MODULES)


@pytest.mark.parametrize(
    ("folder", "unknown"),
    [("core", {"keras", "pycocotools", "os", "pathlib", "json"}), ("formats", {"keras"})],
)
def test_what_a_folder_knows_nothing_of(folder, unknown):
    names = {name for module in MODULES if module.startswith(f"{folder}.") for name in imported(module)}
    assert not {name.split(".")[0] for name in names} & unknown


def test_file_evaluation_does_not_use_the_keras_layer():
    reached = reached_from("evaluation.from_files")
    assert "core.match" in reached
    assert [module for module in reached if module.startswith("metrics.")] == []


def test_analyses_do_not_use_the_ways_to_show_them():
    assert {module.partition(".")[2] for module in reached_from("reporting.analyses")}.isdisjoint(
        {"text", "page", "dashboards", "export", "report"}
    )


def test_no_two_classes_or_files_share_a_name():
    classes = Counter(node.name for module in MODULES for node in nodes(module, ast.ClassDef))
    files = Counter(path.name for path in MODULES.values() if path.name != "__init__.py")
    assert [name for name, uses in (classes + files).items() if uses > 1] == []


def test_private_names_are_used_in_one_module_for_each_library():
    private = re.compile(
        r"tensorflow\.(python|core|tsl)\b|keras\.src|__internal__|\b(tf|keras)(\.\w+)*\._[a-z]"
        r"|_call_flat|_direction|_compile_metrics|_get_metrics_result_or_logs|_ema_weights|def _inputs"
    )
    users = {module for module, path in MODULES.items() if private.search(path.read_text())}
    assert users == {"core.tensorflow_internals", "metrics.keras_internals"}


def test_the_package_imports_without_the_private_names():
    script = """
import sys, keras, tensorflow as tf
for name in ("python.ops.control_flow_util", "python.ops.resource_variable_ops", "python.eager.context", "tsl"):
    sys.modules[f"tensorflow.{name}"] = None
del tf.__internal__, keras.src
import keras_coco_metrics as kcm
print(kcm.data.DetectionDataset.__name__)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["DetectionDataset"]
