"""What `Collector.predictions` sends, and what it withholds."""

import copy
import itertools
import math
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import calibration_curve
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, brier_score_loss, confusion_matrix, roc_auc_score

from fedgauge import Collector
from fedgauge.collectors.collector import recorder_of
from fedgauge.model.events import Invalid, parse_batch
from support.environment import TORCH_HOW, module, python
from support.logged import events, logged

# A ResourceWarning comes whenever the garbage collector runs, and may be about an object of any earlier test.
pytestmark = pytest.mark.filterwarnings("error", "default::ResourceWarning")


class Site:
    """A client, and what it has sent. Every batch must be one that the processor accepts."""

    def __init__(self, collector, data_dir):
        self.collector, self.data_dir, self.rounds = collector, data_dir, itertools.count(1)
        self.pseudonyms = recorder_of(collector).publisher.pseudonyms

    def sent(self, kind):
        assert self.collector.flush(60)
        assert not [one for one in map(parse_batch, logged(self.data_dir)) if isinstance(one, Invalid)]
        return [{key: one[key] for key in one.keys() - {"at", "type"}} for one in events(self.data_dir, kind)]

    def predict(self, *arguments, **options):
        """The event for these arguments, in a round of its own."""
        round = next(self.rounds)
        self.collector.predictions(round, *arguments, **options)
        event = self.sent("predictions")[-1]
        assert event.pop("round") == round
        assert event.pop("key_id") == self.pseudonyms.key_id
        return event

    def classes(self, counts):
        return {self.pseudonyms.label(str(column)): cells for column, cells in counts.items()}

    def groups(self, counts):
        return self.classes({f"group:{name}": cells for name, cells in counts.items()})

    def caveats(self):
        return [one["text"] for one in self.sent("caveat")]


@pytest.fixture
def site(data_dir):
    with Collector("mnist", location="CH") as collector:
        yield Site(collector, data_dir)


def sample(classes, rows=300, seed=0):
    """Labels that follow a calibrated model's probabilities, those probabilities, and three groups."""
    random = np.random.default_rng(seed)
    probabilities = random.dirichlet(np.ones(classes), rows)
    return random.multinomial(1, probabilities).argmax(axis=1), probabilities, random.integers(3, size=rows)


def from_confusion(**groups):
    """Rows with each group's true positives, false negatives, false positives and true negatives."""
    kinds = [(1, 0.8), (1, 0.3), (0, 0.8), (0, 0.3)]
    rows = [
        (*kind, name)
        for name, counts in groups.items()
        for kind, n in zip(kinds, counts, strict=True)
        for _ in range(n)
    ]
    return list(zip(*rows, strict=True))


def close_to(event, within=1e-9):
    return {
        key: pytest.approx(value, rel=within) if isinstance(value, float) else value for key, value in event.items()
    }


def test_always_the_majority_gets_one_class_right(site):
    assert site.predict([0] * 950 + [1] * 50, [0.05] * 1000)["classes"] == site.classes({0: [950, 950], 1: [50, 0]})


def test_the_known_calibration(site):
    event = site.predict([1] * 40 + [0] * 10 + [1] * 35 + [0] * 15, [0.9] * 50 + [0.6] * 50)
    assert event["calibration_gap"] / event["rows"] == pytest.approx(0.10)
    assert event["chance_gap"] == pytest.approx(math.sqrt(2 / math.pi * 4.5) + math.sqrt(2 / math.pi * 12))
    assert event["brier"] == pytest.approx(2 * (40 * 0.01 + 10 * 0.81 + 35 * 0.16 + 15 * 0.36))


def test_a_calibrated_model_shows_the_gap_that_chance_gives(site):
    for seed in range(200):
        site.collector.predictions(1, *sample(2, 100, seed)[:2])
    sent = site.sent("predictions")
    gap, chance = (np.mean([one[key] for one in sent]) for key in ("calibration_gap", "chance_gap"))
    assert gap == pytest.approx(chance, rel=0.1)
    assert chance / 100 == pytest.approx(0.07, abs=0.005)


def test_the_known_counts_of_groups(site):
    event = site.predict(*from_confusion(a=(40, 10, 10, 40), b=(30, 20, 10, 40)))
    assert event["groups"] == site.groups({"a": [50, 40, 50, 10], "b": [50, 30, 50, 10]})


def test_losses_one_deviation_apart_give_the_known_auc(site):
    random = np.random.default_rng(0)
    for split, mean in [("train", 10), ("test", 11)]:
        site.collector.predictions(1, np.ones(500_000), np.exp(-random.normal(mean, 1, 500_000)), split=split)
    (event,) = site.sent("membership")
    assert event["pairs_won"] / (event["train_rows"] * event["test_rows"]) == pytest.approx(0.7602, abs=0.002)


@pytest.mark.parametrize("classes", [2, 3, 7])
def test_the_counts_and_sums_agree_with_scikit_learn(site, classes):
    labels, probabilities, groups = sample(classes, 2000)
    event, predicted = site.predict(labels, probabilities, groups), probabilities.argmax(axis=1)

    recalls = [right / rows for rows, right in event["classes"].values()]
    assert np.mean(recalls) == pytest.approx(balanced_accuracy_score(labels, predicted))
    per_column = [brier_score_loss(labels == column, probabilities[:, column]) for column in range(classes)]
    assert event["brier"] / 2000 == pytest.approx(sum(per_column))
    top = probabilities.max(axis=1)
    observed, stated = calibration_curve(predicted == labels, top, n_bins=10)
    sizes = np.histogram(top, 10, (0, 1))[0]
    assert event["calibration_gap"] == pytest.approx(abs(observed - stated) @ sizes[sizes > 0])
    tables = {group: confusion_matrix(labels[groups == group], predicted[groups == group]) for group in range(3)}
    assert event["groups"] == site.groups(
        {
            group: [one[1].sum(), one[1, 1], one[0].sum(), one[0, 1]]
            if classes == 2
            else [one.sum(), one.trace(), 0, 0]
            for group, one in tables.items()
        }
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_bin_includes_its_upper_edge(site, dtype):
    event = site.predict([1] * 10 + [0] * 10, np.array([0.6] * 10 + [0.55] * 10, dtype))
    assert event["calibration_gap"] == pytest.approx(11.5 - 10, rel=1e-5)


def test_a_model_that_is_sure_and_right_has_no_gap(site):
    event = site.predict([0, 1] * 10, [0, 1] * 10)
    assert (event["calibration_gap"], event["chance_gap"], event["brier"]) == (0, 0, 0)


@pytest.mark.parametrize("order", [("train", "test"), ("test", "train")])
def test_membership_is_scikit_learns_auc_with_ties_and_impossible_rows(site, order):
    splits = {"train": sample(3, 200, 1), "test": sample(3, 333, 2)}
    scores = {}
    for split in order:
        labels, probabilities, _ = splits[split]
        probabilities = probabilities.round(2)
        probabilities[:5] = np.eye(3)[(labels[:5] + 1) % 3]
        site.collector.predictions(4, labels, probabilities, split=split)
        scores[split] = np.log(probabilities[np.arange(len(labels)), labels] + 1e-300)
    auc = roc_auc_score([1] * 200 + [0] * 333, [*scores["train"], *scores["test"]])
    counts = {"train_rows": 200, "test_rows": 333, "pairs_won": pytest.approx(auc * 200 * 333, abs=1e-6)}
    assert site.sent("membership") == [{"round": 4} | counts]


@pytest.mark.parametrize("sizes", [(199, 200), (200, 199), (0, 3)])
def test_membership_with_too_few_rows_has_no_counts(site, sizes):
    for split, rows in zip(("train", "test"), sizes, strict=True):
        site.collector.predictions(1, [1] * rows, [0.7] * rows, split=split)
    assert site.sent("membership") == [{"round": 1}]


def test_the_training_split_alone_sends_nothing(site):
    site.collector.predictions(1, *sample(2), split="train")
    assert site.sent("predictions") == logged(site.data_dir) == []


def test_only_splits_of_one_round_are_paired_and_each_only_once(site):
    calls = [(0, "train"), (1, "test"), (2, "train"), (2, "train"), (2, "test"), (2, "test"), (1, "train")]
    for rows, (round, split) in enumerate(calls, 200):
        site.collector.predictions(round, *sample(2, rows), split=split)
    assert [(one["round"], one["train_rows"], one["test_rows"]) for one in site.sent("membership")] == [(2, 203, 204)]


def test_round_0_is_marked_as_initial(site):
    for round, split in itertools.product((0, 1), ("train", "test")):
        site.collector.predictions(round, *sample(2), split=split)
    for kind in ("predictions", "membership"):
        assert [(one["round"], one.get("initial")) for one in site.sent(kind)] == [(1, True), (1, None)]


def test_a_pickle_holds_nothing_of_the_rows_and_its_copy_works(site):
    site.collector.evaluated(1, accuracy=0.5)
    before = pickle.dumps(site.collector)
    site.collector.predictions(1, *sample(2), split="train")
    assert pickle.dumps(site.collector) == before
    assert b"_reduction" not in before  # as in a pickle of an earlier release

    with pickle.loads(before) as loaded:
        loaded.predictions(1, *sample(2))
        assert site.sent("membership") == []
        loaded.predictions(1, *sample(2), split="train")
    assert len(site.sent("membership")) == 1


@pytest.mark.parametrize(("role", "sent"), [("server", 0), ("peer", 1)])
def test_a_server_is_told_to_call_it_on_the_clients(data_dir, role, sent):
    with Collector("mnist", role=role, location="CH") as node:
        node.predictions(1, *sample(2))
    assert len(events(data_dir, "predictions")) == sent
    assert ["Call it on the clients" in one["text"] for one in events(data_dir, "caveat")] == [True] * (1 - sent)


def shuffled_index(values, **options):
    kind = pd.DataFrame if np.ndim(values) == 2 else pd.Series
    return kind(values, index=np.random.default_rng(1).permutation(len(values)), **options)


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


NAMES = np.array(["bird", "cat", "dog"])
# Each turns labels, probabilities and groups into another form of the same.
FORMS = {
    "lists": lambda y, p, g: (y.tolist(), p.tolist(), g.tolist()),
    "tuples of arrays": lambda y, p, g: (tuple(y), tuple(p), tuple(g)),
    "read-only": lambda y, p, g: (read_only(y), read_only(p), read_only(g)),
    "whole floats": lambda y, p, g: (y.astype(np.float32), p, g.astype(float)),
    "bytes wide": lambda y, p, g: (y.astype(np.uint8), p, g.astype(np.int8)),
    "columns": lambda y, p, g: (y[:, None], np.asfortranarray(p), g[:, None]),
    "one-hot": lambda y, p, g: (np.eye(p.shape[1])[y], p, g),
    "dummies": lambda y, p, g: (pd.get_dummies(y), p, g),
    "strings": lambda y, p, g: (NAMES[y], p, g.astype(str)),
    "bytes": lambda y, p, g: (NAMES[y].astype(bytes), p, g.astype(bytes)),
    "from 1": lambda y, p, g: (y + 1, p, g),
    "from 1, with numbered columns": lambda y, p, g: (y + 1, pd.DataFrame(p), g),
    "numbers in their own order": lambda y, p, g: (np.array([9, 10, 100])[y], p, g),
    "mixed groups": lambda y, p, g: (y, p, [(int, float, str)[at % 3](one) for at, one in enumerate(g)]),
    "pandas by position": lambda y, p, g: (shuffled_index(y), pd.DataFrame(p), shuffled_index(g)),
    "nullable": lambda y, p, g: (
        pd.array(y, "Int64"),
        shuffled_index(p, dtype="Float64"),
        pd.array(g.astype(str), "string"),
    ),
    "categorical": lambda y, p, g: (pd.Categorical(NAMES[y], NAMES[::-1]), p, pd.Series(g, dtype="category")),
    "named columns": lambda y, p, g: (NAMES[::-1][y], pd.DataFrame(p, columns=NAMES[::-1][: p.shape[1]]), g),
    "columns named by numbers": lambda y, p, g: (2 - y, pd.DataFrame(p, columns=[2, 1, 0][: p.shape[1]]), g),
    "columns named otherwise": lambda y, p, g: (NAMES[y], pd.DataFrame(p).add_prefix("p"), g),
}
BINARY_FORMS = {
    "the positive class": lambda y, p, g: (y, p[:, 1], g),
    "as a column": lambda y, p, g: (y, p[:, 1:], g),
    "as an unnamed column": lambda y, p, g: (y, pd.DataFrame(p[:, 1]), g),
    "as a named column": lambda y, p, g: (np.where(y, "sick", "well"), pd.DataFrame({"sick": p[:, 1]}), g),
    "truth values": lambda y, p, g: (y == 1, shuffled_index(p[:, 1]), g),
    "nullable truth values": lambda y, p, g: (pd.Series(y == 1, dtype="boolean"), p, g),
    "signs": lambda y, p, g: (2 * y - 1, p, g),
}


@pytest.mark.parametrize(
    ("classes", "form"), [*itertools.product((2, 3), FORMS), *itertools.product((2,), BINARY_FORMS)]
)
def test_every_form_gives_the_same_event_and_is_left_as_it_is(site, classes, form):
    arguments = (FORMS | BINARY_FORMS)[form](*sample(classes))
    before = copy.deepcopy(arguments)
    assert site.predict(*arguments) == close_to(site.predict(*sample(classes)))
    assert all(map(np.array_equal, arguments, before))
    assert site.caveats() == []


def test_names_are_in_the_order_of_a_scikit_learn_models_classes(site):
    labels, features, _ = sample(3)
    names = np.array(["10", "9", "Z"])[labels]
    model = LogisticRegression().fit(features, names)
    event = site.predict(names, model.predict_proba(features))
    assert sum(right for _, right in event["classes"].values()) / 300 == model.score(features, names)


@pytest.mark.parametrize("columns", [["a", "b", "c"], [1, 2, 3]])
def test_column_names_place_the_labels_of_a_site_that_lacks_a_class(site, columns):
    event = site.predict(columns[:2] * 10, pd.DataFrame([[0.7, 0.2, 0.1]] * 20, columns=columns))
    assert event["classes"] == site.classes({0: [10, 10], 1: [10, 0]})


@pytest.mark.parametrize("classes", [2, 10])
@pytest.mark.parametrize("coarse", [lambda p: p.astype(np.float16), lambda p: p.round(2)], ids=["half", "rounded"])
def test_coarse_probabilities_pass(site, classes, coarse):
    labels, probabilities, _ = sample(classes, 5000)
    exact = site.predict(labels, probabilities)
    assert site.predict(labels, coarse(probabilities))["brier"] == pytest.approx(exact["brier"], rel=0.001)


@pytest.mark.full
@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16"])
def test_tensors_are_read_and_left_as_they_are(site, dtype):
    module("torch", TORCH_HOW)
    import torch

    class Elsewhere(torch.Tensor):
        """Like a tensor on a GPU, it refuses NumPy until it has been fetched."""

        def numpy(self, **_):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")

        def cpu(self):
            return self.as_subclass(torch.Tensor)

    labels, probabilities, groups = map(torch.tensor, sample(10, 1000))
    logits = probabilities.log().to(getattr(torch, dtype)).requires_grad_()
    output, random_state = logits.softmax(dim=1), torch.get_rng_state()
    values = output.tolist()
    expected = close_to(site.predict(labels.tolist(), values, groups.tolist()))

    assert site.predict(labels, output, groups) == expected
    assert site.predict(list(labels), list(output), list(groups)) == expected
    assert site.predict(torch.nn.functional.one_hot(labels).to_sparse(), output, groups.to(output.dtype)) == expected
    assert site.predict(*(one.as_subclass(Elsewhere) for one in (labels, output, groups))) == expected
    assert (output.tolist(), output.requires_grad, logits.grad) == (values, True, None)
    assert torch.get_rng_state().equal(random_state)
    site.collector.predictions(9, labels, output.to("meta"))
    assert ["probabilities must be readable" in one for one in site.caveats()] == [True]


Y, P = [0, 1] * 20, [[0.7, 0.3], [0.4, 0.6]] * 20
THREE = [[0.5, 0.3, 0.2]] * 40
BAD = {
    "logits": (Y, [[2.5, -1.0]] * 40, "logits need a softmax"),
    "one logit": (Y, [-0.2] * 40, "logits need a softmax"),
    "percentages": (Y, [[70, 30]] * 40, "from 0 to 1"),
    "sigmoids": (Y, [[0.9, 0.4]] * 40, "sum to 1"),
    "NaN": (Y, [*P[1:], [math.nan, 0.5]], "no NaN"),
    "infinity": (Y, [math.inf] * 40, "no NaN"),
    "None among probabilities": (Y, [None, 0.5] * 20, "missing"),
    "NA among probabilities": (Y, pd.DataFrame([[None, 0.5]] * 40, dtype="Float64"), "missing"),
    "text for probabilities": (Y, ["alice"] * 40, "must be numbers"),
    "complex": (Y, [0.5j] * 40, "must be numbers"),
    "ragged": (Y, [*P[1:], [1.0]], "rows of one length"),
    "three axes": (Y, [P], "one row for each sample"),
    "no columns": (Y, np.empty((40, 0)), "2 to 1,000 classes"),
    "too many classes": (Y, np.full((40, 1001), 1 / 1001), "2 to 1,000 classes"),
    "no probabilities": (Y, None, "probabilities must be a list"),
    "unequal lengths": (Y[1:], P, "same number of rows"),
    "a string": ("alice", P, "labels must be a list"),
    "a mapping": ({"alice": 1}, P, "labels must be a list"),
    "a scalar": (np.array(1), P, "one row for each sample"),
    "measurements": ([0.5, 1.5] * 20, P, "not measurements"),
    "a NaN label": ([0, math.nan] * 20, P, "labels must have no missing"),
    "a NaN among names": (["alice", math.nan] * 20, P, "labels must have no missing"),
    "an NA label": (pd.array([True, None] * 20), P, "labels must have no missing"),
    "a masked label": (np.ma.masked_equal(Y, 1), P, "labels must have no missing"),
    "more classes than columns": ([0, 1, 2, 3] * 10, P, "no more classes"),
    "a class is lacking": (["alice", "bob"] * 20, THREE, "lack a class"),
    "an index out of range": ([0, 3] * 20, THREE, "lack a class"),
    "a label that is no column": (["alice", "bob"] * 20, pd.DataFrame(P, columns=["eve", "alice"]), "one of them"),
    "numbers and text": (["alice", 1] * 20, P, "all numbers or all text"),
    "soft labels": (P, P, "a single 1"),
    "several labels": ([[1, 1], [0, 0]] * 20, P, "a single 1"),
    "one-hot of another width": ([[1, 0]] * 40, THREE, "as many columns"),
}


@pytest.mark.parametrize(("labels", "probabilities", "cause"), BAD.values(), ids=BAD)
def test_what_cannot_be_used_is_a_caveat_in_our_own_words(site, labels, probabilities, cause):
    site.collector.predictions(3, labels, probabilities)
    assert [(cause in one["text"], one["round"]) for one in site.sent("caveat")] == [(True, 3)]
    withdrawal = [{"unusable", "key_id", "round"}] * ("NaN" in site.sent("caveat")[0]["text"])
    assert [set(one) for one in site.sent("predictions")] == withdrawal
    assert b"alice" not in b"".join(logged(site.data_dir))


@pytest.mark.parametrize("split", ["alice", None, np.array(["test", "train"])])
def test_a_wrong_split_is_a_caveat(site, split):
    site.collector.predictions(1, Y, P, split=split)
    assert site.caveats() == ['split must be "test" or "train", so the predictions were left out.']
    assert site.sent("predictions") == []


class Unprintable:
    def __str__(self):
        raise OSError("alice")


BAD_GROUPS = {
    "None": (["alice", None] * 60, "no missing"),
    "NaN": (["alice", math.nan] * 60, "no missing"),
    "NaN first": ([math.nan, "alice"] * 60, "no missing"),
    "NA": (pd.array(["alice", None] * 60, "string"), "no missing"),
    "no category": (pd.Categorical(["alice", None] * 60), "no missing"),
    "too few": (["alice"], "one value for each sample"),
    "two attributes": ([("alice", 3)] * 120, "one value for each sample"),
    "unhashable": ([{"alice": 3}] * 120, "one value for each sample"),
    "too many": (range(120), "at most 100"),
    "a column's name": ("alice", "must be a list"),
    "unprintable": ([Unprintable()] * 120, "failed with OSError"),
}


@pytest.mark.parametrize(("groups", "cause"), BAD_GROUPS.values(), ids=BAD_GROUPS)
def test_unusable_groups_do_not_lose_the_rest(site, groups, cause):
    assert site.predict(Y * 3, P * 3, groups) == site.predict(Y * 3, P * 3)
    assert [cause in one for one in site.caveats()] == [True]
    assert b"alice" not in b"".join(logged(site.data_dir))


@pytest.mark.parametrize("position", range(3))
def test_an_iterator_is_not_consumed(site, position):
    arguments = [Y, P, Y]
    arguments[position] = iter(arguments[position])
    site.collector.predictions(1, *arguments)
    assert len(list(arguments[position])) == 40
    assert ["must be a list" in one for one in site.caveats()] == [True]


def test_it_draws_no_random_number_and_minds_no_setting_of_numpy(site):
    before = pickle.dumps(np.random.get_state())
    with np.errstate(all="raise"):
        assert site.predict(Y, [[1e-320, 1.0]] * 40, Y)["brier"] == 40
        assert set(np.geterr().values()) == {"raise"}
    assert pickle.dumps(np.random.get_state()) == before


def test_it_imports_numpy_only_when_called_and_never_pandas_or_torch():
    program = """
import sys
from fedgauge import Collector
loaded = lambda: print(sorted({"numpy", "pandas", "torch"} & set(sys.modules)))
loaded()
with Collector("mnist", g_per_kwh=100, watts=10) as client:
    client.predictions(1, ["a", "b"] * 10, [0.2, 0.7] * 10, groups=[1] * 20)
    loaded()
"""
    assert python(program).stdout.splitlines() == ["[]", "['numpy']"]


@pytest.mark.parametrize("rows", [0, 1, 9])
def test_a_site_with_under_ten_rows_sends_no_counts_or_sums(site, rows):
    assert site.predict(Y[:rows], P[:rows]) == {}
    assert site.predict(Y[:rows], P[:rows], groups=Y[:rows]) == {"groups": {}}


@pytest.mark.parametrize(
    ("sizes", "kept"),
    [
        ([10, 0], [0]),
        ([95, 5], []),
        ([50, 9, 20, 30], [0, 3]),
        ([50, 5, 5, 10], [0, 3]),
        ([50, 4, 5, 0, 10], [0]),
    ],
)
def test_a_small_class_is_withheld_with_enough_others_to_hide_it(site, sizes, kept):
    labels = np.repeat(range(len(sizes)), sizes)
    event = site.predict(labels, np.eye(len(sizes))[labels])
    assert (event["rows"], event["classes"]) == (sum(sizes), site.classes({at: [sizes[at]] * 2 for at in kept}))


@pytest.mark.parametrize(
    ("cells", "kept"),
    [
        ({"a": (3, 50), "b": (20, 20), "c": (30, 30)}, "c"),
        ({"a": (3, 50), "b": (0, 10), "c": (20, 20), "d": (30, 30)}, "bd"),
        ({"a": (5, 5), "b": (5, 5), "c": (10, 10)}, "c"),
        ({"a": (5, 5), "b": (10, 0), "c": (0, 10), "d": (10, 10)}, "d"),
        ({"a": (3, 50), "b": (0, 50)}, ""),
    ],
)
def test_a_group_with_a_small_cell_is_withheld_with_enough_others_to_hide_it(site, cells, kept):
    event = site.predict(*from_confusion(**{name: (ill, 0, 0, well) for name, (ill, well) in cells.items()}))
    assert event["groups"] == site.groups({name: [cells[name][0], cells[name][0], cells[name][1], 0] for name in kept})


def test_no_small_cell_is_sent_or_follows_from_a_total_in_any_order_of_the_rows(site):
    random, tables = np.random.default_rng(14), []
    for _ in range(300):
        shape = (random.integers(1, 7), random.choice([2, 2, 3, 6]))
        table = random.choice([0, 1, 4, 9, 10, 11, 40], shape, p=[0.3, 0.06, 0.06, 0.06, 0.2, 0.12, 0.2])
        groups, labels = np.divmod(np.repeat(range(table.size), table.ravel()), shape[1])
        probabilities = random.dirichlet(np.ones(shape[1]), len(labels))
        for order in (slice(None), random.permutation(len(labels))):
            site.collector.predictions(1, labels[order], probabilities[order], groups[order].astype(str))
        tables.append(table)

    sent, outcomes = site.sent("predictions"), set()
    for table, event, reordered in zip(tables, sent[::2], sent[1::2], strict=True):
        assert reordered == close_to(event)
        of_classes = table.sum(axis=0)[:, None]
        of_groups = table[:, ::-1] if table.shape[1] == 2 else table.sum(axis=1)[:, None] * [1, 0]
        for kind, cells in [("classes", of_classes), ("groups", of_groups)]:
            true = getattr(site, kind)({at: row.tolist() for at, row in enumerate(cells) if row.any()})
            shown = {name: counts[::2] for name, counts in event.get(kind, {}).items()}
            assert shown == {name: true[name] for name in shown}
            assert not [size for sizes in shown.values() for size in sizes if 0 < size < 10]
            left_out = cells.sum(axis=0) - np.sum(list(shown.values()), axis=0)
            assert not shown or not [size for size in left_out if 0 < size < 10]
            assert shown == true or ((cells > 0) & (cells < 10)).any()
            outcomes.add((kind, "all" if shown == true else "some" if shown else "none"))
    assert len(outcomes) == 6


def test_names_leave_only_as_hashes_in_the_order_of_the_hashes(site):
    labels, probabilities, _ = sample(8, 2000)
    event = site.predict([f"illness {one}" for one in labels], probabilities, [f"tribe {one}" for one in labels])
    assert [len(event[kind]) for kind in ("classes", "groups")] == [8, 8]
    assert all(list(event[kind]) == sorted(event[kind]) for kind in ("classes", "groups"))
    assert not [word for word in (b"illness", b"tribe") if word in b"".join(logged(site.data_dir))]
    assert not event["classes"].keys() & site.predict(labels, probabilities, labels)["groups"].keys()


@pytest.mark.parametrize(
    ("stated", "private"),
    [
        ({"dp_noise_multiplier": 1.1}, True),
        ({"dp_noise_multiplier": 0}, False),
        ({"dp_noise_multiplier": 0, "dp_epsilon": 2}, False),
        ({"dp_noise_multiplier": 1.1, "differential_privacy": False}, False),
        ({"dp_delta": 1e-5, "dp_sampling_rate": 1, "dp_steps": 100}, None),
    ],
)
def test_noise_declares_differential_privacy(site, stated, private):
    site.collector.configure(**stated)
    assert site.sent("config") == [
        {"round": 1} | stated | ({} if private is None else {"differential_privacy": private})
    ]


@pytest.mark.parametrize("name", ["trimmed_mean", "Trimmed Mean", " TRIMMED-MEAN "])
def test_a_robust_rule_may_be_spelled_freely(site, name):
    site.collector.configure(robust_rule=name, robust_setting=0.2)
    assert site.sent("config") == [{"round": 1, "robust_rule": "trimmed_mean", "robust_setting": 0.2}]


@pytest.mark.parametrize(
    ("name", "value", "rule"),
    [
        ("dp_delta", 0, "above 0 and below 1"),
        ("dp_delta", 1, "above 0 and below 1"),
        ("dp_sampling_rate", 0, "above 0 and at most 1"),
        ("robust_rule", "alice", "one of mean, median, trimmed_mean, krum, bulyan"),
    ],
)
def test_an_unusable_setting_is_left_out(site, name, value, rule):
    site.collector.configure(rounds=3, **{name: value})
    assert site.sent("config") == [{"round": 1, "rounds": 3}]
    assert site.caveats() == [f"{name} must be {rule}, and was left out."]
