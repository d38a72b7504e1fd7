"""The private names of Quix Streams and kafka-python that our code uses are still there, and take our arguments.

The names come from our source. No broker is needed: the clients get a socket of the test's own, which never answers.
"""

import ast
import inspect
import socket
from unittest.mock import Mock, create_autospec

import pytest
from kafka import KafkaProducer
from quixstreams import Application
from quixstreams.state.rocksdb import RocksDBStorePartition

from fedgauge.infra.kafka import quix_application
from fedgauge.infra.kafka.quix_application import BulkApplication
from fedgauge.transports import kafka as kafka_transport

OUR_METHODS = {name: one for name, one in vars(BulkApplication).items() if inspect.isfunction(one)}
OVERRIDES = [name for name, one in OUR_METHODS.items() if getattr(one, "__override__", False) and name != "__init__"]


@pytest.fixture
def address():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        yield f"127.0.0.1:{silent.getsockname()[1]}"


@pytest.fixture
def application(address):
    return Application(address, processing_guarantee="exactly-once", loglevel=None)


@pytest.fixture
def producer(address):
    made = KafkaProducer(bootstrap_servers=address, api_version=(2, 8), enable_idempotence=False)  # so as not to wait
    yield made
    made.close(timeout=5)


def tree_of(thing):
    return ast.parse(inspect.getsource(thing))


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def parameters(function):
    return [(one.name, one.kind, one.default) for one in inspect.signature(function).parameters.values()]


def own_names(tree):
    """What a module's classes define themselves: methods, and attributes that their constructors set."""
    names = set()
    for function in (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)):
        names.add(function.name)
        for node in ast.walk(function) if function.name == "__init__" else ():
            if (
                isinstance(node, ast.Attribute)
                and isinstance(node.ctx, ast.Store)
                and ast.unparse(node.value) == "self"
            ):
                names.add(node.attr)
    return names


def borrowed(module):
    """Each chain `a.b.c` that has another's private name or sets an imported class's attribute, with any call of it."""
    tree = tree_of(module)
    ours, parents = own_names(tree), {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and not isinstance(parent := parents[node], ast.Attribute):
            root, names = node, []
            while isinstance(root, ast.Attribute):
                root, names = root.value, [root.attr, *names]
            start = ast.unparse(root)
            theirs = names[1:] if start == "self" and names[0] in ours else names
            if any(map(is_private, theirs)) or (isinstance(node.ctx, ast.Store) and start in vars(module)):
                yield start, names, parent if isinstance(parent, ast.Call) and parent.func is node else None


def broken_uses(module, roots):
    """Follows each chain on real objects, which `roots` gives by the expression that the chain starts with."""
    for start, names, call in borrowed(module):
        chain, known = ".".join([start, *names]), vars(module) | roots
        assert start in known, f"give this test an object for `{start}`, so that it can follow {chain}"
        found = known[start]
        try:
            for name in names[:-1]:
                found = getattr(found, name)
            inspect.getattr_static(found, names[-1])  # a property may raise until the application runs
            if call and inspect.ismethod(method := getattr(found, names[-1])):
                inspect.signature(method).bind(*call.args, **{one.arg: one.value for one in call.keywords})
        except (AttributeError, TypeError) as error:
            yield f"{chain}: {error}"


def broken_quix_uses(application):
    return list(broken_uses(quix_application, {"self": application, "super()": application}))


def broken_overrides():
    used = {node.attr for node in ast.walk(tree_of(Application)) if isinstance(node, ast.Attribute)}
    for name in OVERRIDES:
        if not hasattr(Application, name):
            yield f"Quix has no {name}"
        elif parameters(getattr(Application, name)) != parameters(OUR_METHODS[name]):
            yield f"Quix's {name} has other parameters"
        elif is_private(name) and name not in used:
            yield f"Quix no longer calls {name}"


def test_quix_has_and_calls_each_method_that_we_override():
    assert OVERRIDES
    assert list(broken_overrides()) == []


def test_no_other_name_of_ours_hides_one_of_quixs(application):
    assert own_names(tree_of(BulkApplication)) & set(dir(application)) == {"__init__", *OVERRIDES}


def test_quix_has_each_private_attribute_that_we_use(application):
    assert broken_quix_uses(application) == []


def test_quixs_store_gives_back_what_a_commit_writes_to_it(tmp_path):
    """Only a running application has a producer and a changelog, so stand-ins take their place."""
    running = create_autospec(BulkApplication, instance=True, _families={}, _consumer=Mock(), _producer=Mock())
    running._producer.flush.return_value, running._log.return_value = 0, [7]
    with RocksDBStorePartition(str(tmp_path / "store")) as store:
        running._store.return_value = store
        BulkApplication.commit(running, {0: {b"a|1": b"one", b"a|2": b"two", b"b|1": b"other"}}, {0: 3})
        BulkApplication.commit(running, {0: {b"a|2": None}}, {0: 4})
        assert list(map(BulkApplication.stored(running, 0), (b"a|1", b"a|2"))) == [b"one", None]
        assert BulkApplication.stored_keys(running, 0, b"a|", b"a}", 10) == [b"a|1"]
        assert store.get_changelog_offset() == 7


def test_kafka_python_has_each_private_attribute_that_we_use(producer):
    assert list(broken_uses(kafka_transport, {"producer": producer})) == []


@pytest.mark.parametrize("name", OVERRIDES)
def test_a_renamed_or_changed_method_is_noticed(name, monkeypatch):
    monkeypatch.setattr(Application, name, lambda self, *, new: None)
    assert list(broken_overrides()) == [f"Quix's {name} has other parameters"]
    monkeypatch.delattr(Application, name)
    assert list(broken_overrides()) == [f"Quix has no {name}"]


def test_a_renamed_attribute_is_noticed(application, producer, monkeypatch):
    def noticed(module, start, owner):
        used = {names[0] for root, names, _ in borrowed(module) if root == start} & vars(owner).keys()
        assert used
        for name in used:
            with monkeypatch.context() as renamed:
                renamed.delattr(owner, name)
                yield any(name in problem for problem in broken_uses(module, {start: owner, "super()": owner}))

    assert all([*noticed(quix_application, "self", application), *noticed(kafka_transport, "producer", producer)])
