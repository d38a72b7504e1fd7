"""The demo's sites. Their places and processors are declared: everything really runs on this machine."""

from dataclasses import dataclass

MAX_CLIENTS = 100

SERVER_PLACE, SERVER_CPU = "CH", "Intel Core i7-8650U"

# Country, processor, and for every second one the country that it moves to.
_SITES = (
    ("CH", "Intel Core i7-1250U", "ZA"),
    ("SE", "Intel Core i5-1335U", None),
    ("FR", "Intel Core i7-8650U", "IN"),
    ("NO", "Intel Core i7-1250U", None),
    ("FI", "Intel Core i5-1335U", "PL"),
    ("AT", "Intel Core i7-8650U", None),
    ("BR", "Intel Core i7-6800K", "ZA"),
    ("ES", "Intel Core i5-1335U", None),
)


@dataclass(frozen=True, slots=True)
class Site:
    name: str
    place: str
    cpu: str
    moves_to: str | None


def sites(count: int) -> list[Site]:
    return [Site(f"site-{number + 1}", *_SITES[number % len(_SITES)]) for number in range(count)]


def moving_round(rounds: int) -> int:
    return rounds // 2 + 1
