"""What users and framework adapters may touch of a collector."""

import ast

import pytest

from fedgauge import Collector
from support.environment import ROOT

COLLECTORS = ROOT / "collectors"
# Private attributes of NVIDIA FLARE, which has no public way to add a component to a recipe.
OF_FRAMEWORKS = {"_deploy_map", "_ensure_client_apps_prepared", "_job"}


def is_private(name):
    """A named tuple's `_replace` is public, in spite of its name."""
    return isinstance(name, str) and name.startswith("_") and not name.endswith("__") and name != "_replace"


def identifier(node):
    """The attribute, definition or string (as for getattr) that a piece of syntax names."""
    match node:
        case ast.Attribute(attr=name) | ast.FunctionDef(name=name) | ast.Constant(value=name):
            return name
    return None


@pytest.fixture(scope="module")
def of_the_collector():
    trees = [ast.parse((COLLECTORS / name).read_text()) for name in ("collector.py", "recorder.py", "publisher.py")]
    return {name for tree in trees for node in ast.walk(tree) if is_private(name := identifier(node))}


def private_names_used(source, of_the_collector):
    found = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            found |= {alias.name for alias in node.names if is_private(alias.name)}
        elif is_private(name := identifier(node)):
            on_another = isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self"
            if name in of_the_collector or (on_another and name not in OF_FRAMEWORKS):
                found.add(name)
    return found


def test_adapters_use_no_private_name_of_the_collector(of_the_collector):
    adapters = {path.name: path.read_text() for path in (COLLECTORS / "frameworks").glob("*.py")}
    assert "coordinator.py" in adapters
    used = {name: private_names_used(source, of_the_collector) for name, source in adapters.items()}
    assert {name: names for name, names in used.items() if names} == {}


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("from fedgauge.collectors.publisher import _is_secret", "_is_secret"),
        ("collector._recorder.close(finished=True)", "_recorder"),
        ("getattr(collector, '_publisher')", "_publisher"),
        ("publisher.outbox._transport", "_transport"),
        ("class Mine(Publisher):\n def node(self): return self._header", "_header"),
        ("class Mine(Publisher):\n def _hardware_event(self, draws): pass", "_hardware_event"),
    ],
)
def test_each_way_of_reaching_a_private_name_is_noticed(of_the_collector, source, name):
    assert private_names_used(source, of_the_collector) == {name}


def test_a_collector_shows_users_only_its_documented_methods():
    public = {name for name in dir(Collector("mnist")) if not name.startswith("_")}
    assert public == {
        *("training", "aggregation", "evaluation", "sent", "evaluated", "start_round", "updates", "end_round"),
        *("configure", "describe", "model", "dataset", "probe", "predictions", "move", "status", "flush", "close"),
    }
