"""msgspec and pydantic read a record alike: the same are taken, with the same values, and the same are refused."""

import json
from datetime import datetime
from random import Random
from typing import Annotated, get_args

import msgspec
import pytest
from pydantic import AfterValidator, BaseModel, Field, ValidationError, create_model, field_validator

from fedgauge import Collector
from fedgauge.model import events, schema
from fedgauge.model.events import Invalid, decode_usual, parse_batch
from fedgauge.model.structs import struct_of
from support.logged import logged

SCHEMA = schema.Batch.model_json_schema()
HEADER = {"v": 1, "federation": "f", "node": "n", "role": "client", "stream": "s", "seq": 1}
KINDS = [kind.__name__ for kind in get_args(schema.Event)]

NUMBERS = """0 -0 -0.0 1 -1 2 1.0 0.5 1e0 1E2 1e-400 5e-324 1e400 -1e400 NaN Infinity -Infinity 01 1. .5 +1 0x1 1_0
    9007199254740993 9223372036854775808 18446744073709551616 -9223372036854775809 0.30000000000000004441
    0.1000000000000000055511151231257827021181583404541015625001 2.2250738585072011e-308 1780000000 1780000000.5"""
TEXTS = [
    *("", " ", "1", "1.5", "true", "a\\n", "\\na", "a\\\\", "a\\u0000", "a\x7f", "a\\u0085", "\\u00a0", "a\x01", "\\q"),
    *("é", "😀", "\\ud83d\\ude00", "\\ud800", "\\udc00", "\\ud800a", "\\ud800\\u0041", "\\u0061", "\\u006", "a\\/b"),
    *("\udcff", "\udcc0\udc80", "\udced\udca0\udc80", "\udcf4\udc90\udc80\udc80"),  # these become bytes, and not UTF-8
    *("training", "uplink", "gpu", "server", "Training", "weather", "energy", "config", "finish"),
]
DAYS = "2026-01-31 2024-02-29 2026-02-29 1969-12-31 1970-01-01 1971-01-01 2198-12-31 2199-12-31 2200-01-01 0000-01-01"
CLOCKS = "00:00:00 23:59:59 23:59:60 24:00:00 12:00 1:00:00 120000"
FRACTIONS = ["", "", ".", ".5", ",5", ".123456", ".9999999", ".123456789012", "\\u002e9999999", ".999999\\u0039"]
ZONES = ["Z", "Z", "z", "", "+00:00", "-00:00", "+23:59", "-23:59", "+24:00", "+01:60", "+0130", "+01", "+01:00:30"]
OTHERS = ["null", "true", "false", "[]", "{}", "[1]", '["a"]', '{"a":1}', "[" * 300 + "]" * 300, "1" * 400, "1" * 5000]


class Raw(str):
    """A piece of JSON, or of something like it, as it is to be written."""


class Pairs(list):
    """An object whose keys may repeat."""


def written(value):
    if isinstance(value, Pairs):
        return "{" + ",".join(f"{written(key)}:{written(item)}" for key, item in value) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(written, value)) + "]"
    return value if isinstance(value, Raw) else json.dumps(value, ensure_ascii=False)


def valid(part, random, *, whole=False):
    """A value that keeps to a part of the JSON schema. With `whole`, its objects have every field."""
    if "$ref" in part:
        return valid(SCHEMA["$defs"][part["$ref"].rpartition("/")[2]], random, whole=whole)
    if "anyOf" in part:
        return valid(part["anyOf"][0] if whole else random.choice(part["anyOf"]), random, whole=whole)
    if "const" in part or "enum" in part:
        return random.choice(part.get("enum") or [part["const"]])
    if "properties" in part:
        keys = [key for key in part["properties"] if whole or key in part.get("required", ()) or random.random() < 0.5]
        return Pairs([key, valid(part["properties"][key], random, whole=whole)] for key in keys)
    match part["type"]:
        case "object":
            item = part.get("additionalProperties") or next(iter(part["patternProperties"].values()))
            return Pairs([[random.choice("abc"), valid(item, random, whole=whole)]])
        case "array":
            return [valid(item, random, whole=whole) for item in part.get("prefixItems") or [part["items"]]]
        case "string" if part.get("format"):
            return f"2026-05-01T10:00:00.{random.randrange(10**6):06}{random.choice(['Z', '+00:00', '-05:30'])}"
        case "string":
            return random.choice("abc")
        case "integer":
            return 10**6 if part.get("title") == "Rows" else 1
        case "number":
            return max(part.get("minimum", 0), random.random())
    return {"boolean": random.random() < 0.5, "null": None}[part["type"]]


def batch_of(kinds, random, *, whole=False):
    header = HEADER | ({"name": "a", "deleted_seq": 0, "imported": False} if whole else {})
    made = [valid(SCHEMA["$defs"][kind], random, whole=whole) for kind in kinds]
    return Pairs([*map(list, header.items()), ["events", made]])


def limits(part):
    """Every limit that the schema has, by its keyword."""
    for key, item in part.items() if isinstance(part, dict) else enumerate(part) if isinstance(part, list) else ():
        if str(key).lower().startswith(("min", "max", "exclusive")) and isinstance(item, int | float):
            yield key, item
        yield from limits(item)


def around_limits():
    for key, limit in sorted(set(limits(SCHEMA))):
        if key.endswith("Length"):
            yield from ("é" * (limit + more) for more in (0, 1))
        elif key.endswith("imum"):
            yield from (limit, limit - 1, limit + 1, int(limit), limit * (1 + 2e-16), limit * (1 - 2e-16))


AT_LIMITS = list(dict.fromkeys(Raw(written(one)) for one in around_limits()))
ODD = [*AT_LIMITS, *map(Raw, NUMBERS.split() + OTHERS), *(Raw(f'"{text}"') for text in TEXTS)]


def places(value):
    """Each list in a value, with each index of it. The keys and values of objects are among those."""
    for index, item in enumerate(value if isinstance(value, list) else ()):
        if not isinstance(value, Pairs):
            yield value, index
        yield from places(item)


def objects(value):
    if isinstance(value, Pairs):
        yield value
    for item in value if isinstance(value, list) else ():
        yield from objects(item)


def mutate(batch, random):
    pairs = random.choice([one for one in objects(batch) if one] or [Pairs([["a", 1]])])
    index = random.randrange(len(pairs))
    match random.randrange(7):
        case 0:
            del pairs[index]
        case 1:
            again = random.choice([pairs[index][1], random.choice(ODD), 1, 0.5, "b", None, []])
            pairs.insert(random.randint(0, len(pairs)), [pairs[index][0], again])
        case 2:
            pairs.insert(index, ["unknown", random.choice(ODD)])
        case 3:
            random.shuffle(pairs)
        case 4:
            pairs[index][1] = None
        case _:
            holder, index = random.choice(list(places(batch)))
            holder[index] = random.choice(ODD)


def plain(value):
    """A struct or a model as values that are equal only if their types, signs, orders and zones are."""
    if isinstance(value, BaseModel | msgspec.Struct):
        name = type(value).__name__
        fields = {field: plain(getattr(value, field)) for field in getattr(schema, name).model_fields}
        return name, fields, value.model_fields_set if name == "Config" else None
    if isinstance(value, list | tuple | dict):
        return type(value), [plain(item) for item in (value.items() if isinstance(value, dict) else value)]
    return (value.isoformat(), value.timestamp()) if isinstance(value, datetime) else repr(value)


def reader(batch):
    """Check that a record is read as the schema's own models read it, and return who took it, if anyone did."""
    payload = batch if isinstance(batch, bytes) else written(batch).encode(errors="surrogateescape")
    found = parse_batch(payload)
    try:
        expected = schema.Batch.model_validate_json(payload)
    except ValidationError:
        assert isinstance(found, Invalid), payload
        return None
    assert type(found) is events.Batch, payload
    assert plain(found) == plain(expected), payload
    return "msgspec" if decode_usual(payload) else "pydantic"


@pytest.mark.parametrize("kind", KINDS)
def test_msgspec_takes_a_usual_batch(kind):
    random = Random(kind)
    readers = [reader(batch_of([kind], random, whole=not number)) for number in range(40)]
    assert (readers[0], "pydantic" in readers) == ("msgspec", False)


def test_msgspec_takes_what_collectors_send(data_dir):
    with Collector("f", role="server", location="CH") as server, Collector("f", node="a", location="DE") as client:
        server.configure(rounds=2, tags={"seed": 3})
        server.start_round(1, selected=["a"])
        client.dataset([0, 1, 1])
        with client.training(1, samples=3):
            pass
        client.sent(1, 1000)
        client.evaluated(1, accuracy=1, loss=0.3)
        server.end_round(1)
    assert {reader(payload) for payload in logged(data_dir)} == {"msgspec"}


@pytest.mark.parametrize("kind", KINDS)
def test_every_odd_value_in_every_field_is_read_alike(kind):
    batch = batch_of([kind], Random(kind), whole=True)
    readers = set()
    for holder, index in list(places(batch if kind == "Finish" else batch[-1][1])):
        usual = holder[index]
        # The name of a field is only ever unknown, which the mutations try.
        if index == 0 and len(holder) == 2 and isinstance(usual, str) and len(usual) > 1:
            continue
        for holder[index] in ODD:
            readers.add(reader(batch))
        holder[index] = usual
    assert readers == {"msgspec", "pydantic", None}


def test_mutated_batches_are_read_alike():
    random, readers = Random(1), []
    for _ in range(4000):
        batch = batch_of(random.choices(KINDS, k=random.randint(1, 2)), random)
        for _ in range(random.randint(1, 2)):
            mutate(batch, random)
        readers.append(reader(batch))
    assert min(readers.count(one) for one in ("msgspec", "pydantic", None)) > 400


def test_batches_with_a_byte_changed_are_read_alike():
    random, readers = Random(2), set()
    for _ in range(3000):
        payload = bytearray(written(batch_of([random.choice(KINDS)], random)).encode())
        at, byte = random.randrange(len(payload) + 1), random.choice([random.randrange(256), *b' \n\x0c,"\\0.e-}]'])
        payload[at : at + random.randint(0, 1)] = [byte][: random.randint(0, 3)]
        readers.add(reader(bytes(payload)))
    assert readers == {"msgspec", "pydantic", None}


def test_times_are_read_alike():
    random, readers = Random(3), set()
    for _ in range(5000):
        day, clock = random.choice(DAYS.split()), random.choice(CLOCKS.split()[: random.choice([2, None])])
        at = Raw(f'"{day}{random.choice("TTTt _")}{clock}{random.choice(FRACTIONS)}{random.choice(ZONES)}"')
        readers.add(
            reader(Pairs([*HEADER.items(), ("events", [Pairs([("type", "finish"), ("round", 1), ("at", at)])])]))
        )
    assert readers == {"msgspec", "pydantic", None}


def test_decimals_of_any_length_become_the_same_floats():
    random, readers = Random(4), set()
    for _ in range(1000):
        batch = batch_of(["Evaluation"], random)
        digits = str(random.getrandbits(random.randint(1, 150)))
        batch[-1][1][0].append(["loss", Raw(f"{digits[0]}.{digits[1:] or 0}e{random.randint(-330, 14)}")])
        readers.add(reader(batch))
    assert readers == {"msgspec"}


@pytest.mark.parametrize("kind", KINDS)
def test_lists_and_objects_are_read_alike_at_their_longest(kind):
    batch = batch_of([kind], Random(kind), whole=True)
    for pair in batch[-1][1][0]:
        (key, usual), most = pair, dict(limits(SCHEMA["$defs"][kind]["properties"][pair[0]]))
        if size := most.get("maxProperties") or most.get("maxItems"):
            found = []
            for count in (size, size + 1):
                is_object = isinstance(usual, Pairs)
                pair[1] = Pairs([f"k{n}", usual[0][1]] for n in range(count)) if is_object else usual * count
                found.append(reader(batch))
            assert found == ["msgspec", None], key
            pair[1] = usual
    assert reader(batch) == "msgspec"


@pytest.mark.parametrize(
    "model",
    [
        create_model("Checked", a=(Annotated[int, AfterValidator(abs)], 0)),
        create_model("Even", a=(Annotated[int, Field(multiple_of=2)], 0)),
        create_model("Binary", a=(bytes, b"")),
        create_model("Changed", a=(int, 0), __validators__={"check": field_validator("a")(lambda value: value)}),
    ],
)
def test_a_rule_that_a_struct_cannot_follow_is_not_passed_over(model):
    with pytest.raises(TypeError, match="A struct cannot follow"):
        struct_of(model)
