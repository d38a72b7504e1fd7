"""The forms in which a server may hold its model and the replies."""

import copy
import io

import numpy as np
import pytest
from sklearn.linear_model import SGDClassifier

from fedgauge.collectors.frameworks.round_updates import RoundUpdates
from fedgauge.collectors.updates.flags import UpdateHistory
from fedgauge.collectors.updates.sketches import SentModel
from support.environment import TORCH_HOW, module

# A ResourceWarning comes whenever the garbage collector runs, and may be about an object of any earlier test.
pytestmark = pytest.mark.filterwarnings("error", "default::ResourceWarning")

RANDOM = np.random.default_rng(6)
BEFORE, AFTER = ([RANDOM.normal(size=(3, 5)), RANDOM.normal(size=3)] for _ in range(2))
NORM = np.linalg.norm([*(AFTER[0] - BEFORE[0]).flat, *(AFTER[1] - BEFORE[1])])


class Keras:
    """Has the one method of a Keras model that is used."""

    def __init__(self, layers):
        self.get_weights = lambda: layers


def estimator(layers):
    model = SGDClassifier()
    model.coef_, model.intercept_ = layers
    return model


def saved(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


FORMS = {
    "list": list,
    "dict": lambda layers: {"weight": layers[0], "bias": layers[1]},
    "nested": lambda layers: {"dense": tuple(layers), "note": "text", "nothing": None},
    "plain numbers": lambda layers: [layer.tolist() for layer in layers],
    "column order": lambda layers: [np.asfortranarray(layer) for layer in layers],
    "an axis of 1": lambda layers: [layer[None] for layer in layers],
    "single precision": lambda layers: [layer.astype(np.float32) for layer in layers],
    "serialised": lambda layers: [saved(np.asfortranarray(layer)) for layer in layers],
    "keras": Keras,
    "scikit-learn": estimator,
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_same_update_against_every_other(form):
    plain = SentModel(BEFORE).update(AFTER)
    for other in FORMS.values():
        update = SentModel(form(BEFORE)).update(other(AFTER))
        assert (update.fit, update.norm) == ("whole", pytest.approx(NORM, rel=1e-6))
        assert update.direction == pytest.approx(plain.direction, abs=1e-6)


def test_named_layers_match_in_any_order_and_further_ones_are_passed_over():
    reply = {"control": np.ones(9), "bias": AFTER[1], "weight": AFTER[0]}
    assert SentModel(FORMS["dict"](BEFORE)).update(reply).norm == pytest.approx(NORM)


@pytest.mark.parametrize("dtype", [np.float16, np.uint8, np.int64, np.complex64, ">f8"])
def test_a_single_array_of_any_type_neither_wraps_nor_overflows(dtype):
    assert SentModel(np.full(400, 250, dtype)).update(np.zeros(400, dtype)).norm == pytest.approx(5000)


def test_counters_and_running_statistics_count_only_if_they_are_not_finite():
    sent = SentModel({"w": np.zeros(4), "bn.running_var": np.ones(2), "steps": np.float64(3)})
    reply = {"w": np.ones(4), "bn.running_var": np.full(2, 50.0), "steps": np.array([900])}
    assert sent.update(reply).norm == 2
    assert not sent.update(reply | {"bn.running_var": np.array([1, np.nan])}).is_finite


def flags(replies):
    sent = SentModel(FORMS["dict"](BEFORE))
    return UpdateHistory().flag(1, {site: sent.update(reply) for site, reply in replies.items()})


@pytest.mark.parametrize(
    "reply",
    [
        None,
        {},
        "model",
        object(),
        b"model",
        saved(AFTER[0])[:-9],
        AFTER[:1],
        [AFTER[0].T, AFTER[1]],
        {"bias": AFTER[1]},
    ],
    ids=lambda reply: type(reply).__name__,
)
def test_a_reply_of_another_shape_than_the_others_is_broken(reply):
    assert flags({"a": AFTER, "b": AFTER, "c": reply}) == {"a": [], "b": [], "c": ["broken"]}


def test_if_most_replies_have_another_shape_no_site_is_blamed_and_the_log_says_so(caplog):
    assert flags({"a": AFTER, "b": np.ones(7), "c": np.ones(7)}) == {"a": []}
    assert "their layers are not those of the model that was sent" in caplog.text


def test_sites_that_all_keep_a_layer_to_themselves_are_judged_by_the_rest():
    replies = {str(site): {"weight": BEFORE[0] + site * np.eye(3, 5, site - 2)} for site in range(4)}
    assert flags(replies) == {"0": ["idle"], "1": [], "2": [], "3": []}


def test_an_adapter_compares_each_reply_with_what_that_site_was_sent():
    updates = RoundUpdates()
    for site, model in {"a": BEFORE, "b": copy.deepcopy(BEFORE), "c": AFTER, "tree": np.ones(9, np.uint8)}.items():
        updates.sent(site, model)
    for site in ("a", "b", "c", "tree", "unasked"):
        updates.returned(site, AFTER, None)
    assert {site: one.norm for site, one in updates.summaries.items()} == pytest.approx({"a": NORM, "b": NORM, "c": 0})


@pytest.mark.full
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16"])
def test_pytorch_modules_state_dicts_and_parameters_are_read_and_left_as_they_are(dtype):
    module("torch", TORCH_HOW)
    import torch

    torch.manual_seed(0)
    before = torch.nn.Sequential(torch.nn.Linear(400, 400), torch.nn.BatchNorm1d(400))
    after = copy.deepcopy(before)
    after(100 * torch.randn(8, 400)).square().mean().backward()
    with torch.no_grad():
        after[0].weight += 0.01 * torch.randn(400, 400)
    before, after = before.to(getattr(torch, dtype)), after.to(getattr(torch, dtype))
    norm = (after[0].weight.double() - before[0].weight.double()).norm().item()
    state, random_state = copy.deepcopy(after.state_dict()), torch.get_rng_state()

    as_arrays = [(one.double() if one.is_floating_point() else one).numpy() for one in state.values()]
    pairs = [(before, after), (before.state_dict(), after), (before, as_arrays)]
    for sent, reply in [*pairs, (list(before.parameters()), list(after.parameters()))]:
        assert SentModel(sent).update(reply).norm == pytest.approx(norm, rel=0.05)
    assert SentModel(before).is_same(SentModel(copy.deepcopy(before)))
    assert not SentModel(before).is_same(SentModel(after))
    assert all(one.equal(after.state_dict()[name]) for name, one in state.items())
    assert (after.training, after[0].weight.requires_grad, torch.get_rng_state().equal(random_state)) == (True,) * 3

    state["0.weight"][399, 399] = torch.nan
    assert not SentModel(before).update(state).is_finite
