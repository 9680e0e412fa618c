"""Imports run one way, and the engine knows nothing of frames or of the user's errors."""

import ast
from pathlib import Path

import pytest

import nestwise

ROOT = Path(nestwise.__file__).parent
BASE = {"arrays", "errors", "notes", "options", "progress", "registry", "text", "vocabulary", "__version__"}
LAYERS = ["parameters", "inference", "results", "models", "analysis"]  # each may import those before it
ALLOWED = {
    "engine": {"arrays", "progress"},
    "data": BASE,
    "report": BASE,
    "syntax": BASE,
    "parameters": BASE | {"engine", "syntax"},
    "inference": BASE | {"engine", "data", "syntax", "parameters"},
    **{
        layer: BASE | {"engine", "data", "report", "syntax", *LAYERS[:place]}
        for place, layer in enumerate(LAYERS)
        if place > 1
    },
    "studies": BASE | {"engine", "data", "report", *LAYERS, "nestwise"},
}


def imported_layers(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        yield from (name.split(".")[:2][-1] for name in names if name.split(".")[0] == "nestwise")


@pytest.mark.parametrize("layer", ALLOWED)
def test_a_layer_imports_only_from_those_below(layer):
    paths = list((ROOT / layer).rglob("*.py"))
    wrong = {(path.name, other) for path in paths for other in imported_layers(path)}
    assert len(paths) > 1
    assert not {pair for pair in wrong if pair[1] not in ALLOWED[layer] | {layer}}


def test_the_published_studies_use_the_public_interface_alone():
    for path in (ROOT / "studies" / "published").glob("*.py"):
        assert set(imported_layers(path)) <= {"nestwise"}


@pytest.mark.parametrize("name", nestwise.__all__)
def test_every_public_name_exists_and_is_documented(name):
    assert getattr(nestwise, name).__doc__
