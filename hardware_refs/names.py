"""Processor names, as machines and tables spell them, reduced to what identifies the part."""

import re
from collections.abc import Iterable
from functools import lru_cache

_CORE_WORDS = {"dual": 2, "triple": 3, "quad": 4, "six": 6, "eight": 8, "twelve": 12, "sixteen": 16}
_CORES = re.compile(rf"(?<!\S)(\d{{1,3}}|{'|'.join(_CORE_WORDS)})[- ]cores?\b")
_CLOCK = re.compile(r"(?<![\d.])(\d+(?:\.\d+)?) ?([gm])hz\b")
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"^\d+ ?x |\b\d+th gen\b|@", " "),
        # A CPU's built-in graphics: "with Radeon Graphics", "Radeon R7, 12 Compute Cores 4C+8G".
        (r"\b(with|w/) radeon.*|(?<=\w) radeon r\d, .*", " "),
        (r"\b(genuine|intel|amd|nvidia|geforce|tesla|cpu|processor|apu)\b|\bcore(?=2?\b)", " "),
        (r"\blaptop( gpu)?\b", "mobile"),
        (r"\bradeon instinct\b", "instinct"),
        (r"\b(with )?max[- ]?q( design)?\b", "max-q"),
        # The first E5 Xeons print a 0 where later ones print v2.
        (r"\b(e5-\d{4}\w?) 0\b", r"\1"),
        # The first Core parts print their suffix first, and cut short: "i7 Q 720" is the i7-720QM.
        (r"\b(i[357]) +([qlu]) (\d{3})\b", r"\1 \3\2m"),
        (r"\b(i[357]) +([mxsk]) (\d{3})\b", r"\1 \3\2"),
    )
]
# Hypervisors' inventions, and core designs that many chips share.
_NO_PART = re.compile(r"\b(qemu|kvm|virtual|armv\d|cortex|neoverse)")


def _plain(name: str) -> str:
    return " ".join(re.sub(r"\((r|tm)\)|[®™]", " ", name.lower()).split())


@lru_cache(maxsize=4096)
def part_words(name: str) -> str:
    """The name without its maker, clock and core count. Suffixes stay, since a Gold 6330N is not a Gold 6330."""
    text = _CLOCK.sub(" ", _CORES.sub(" ", _plain(name)))
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    return " ".join(re.findall(r"(?:[^\W_]|[+/])+", text))


def part_key(name: str) -> str:
    """A look-up key that is equal for two spellings of one part."""
    return part_words(name).replace(" ", "")


def stated_cores(name: str) -> int | None:
    """The number of cores that the name itself gives, as in `96-Core Processor`."""
    found = _CORES.search(_plain(name))
    return (_CORE_WORDS.get(found[1]) or int(found[1]) or None) if found else None


def _stated_mhz(name: str) -> int | None:
    found = _CLOCK.search(_plain(name))
    return round(min(float(found[1]), 1e6) * (1000 if found[2] == "g" else 1)) if found else None


def is_masked(name: str) -> bool:
    """Whether the name hides the model, as `Intel(R) Xeon(R) CPU @ 2.20GHz` does on a cloud machine."""
    words = part_words(name)
    return bool(_NO_PART.search(words) or not re.search(r"(?<!\bi)\d|titan|radeon \w", words))


def same_part(name: str, rows: Iterable[str]) -> str | None:
    """The one row that names this part. A near miss, a masked name and a tie are all None."""
    if is_masked(name):
        return None
    key = part_key(name)
    # Normalising thousands of rows would take far longer than this search.
    digits = max(re.findall(r"\d+", part_words(name)), key=len, default="")[-3:]
    found = [row for row in rows if digits in row and part_key(row) == key]
    # Without a model number, as in "Pentium 4 2.66GHz", the clock is what tells parts apart.
    for detail in (stated_cores,) if len(digits) > 1 else (stated_cores, _stated_mhz):
        found = [row for row in found if None in (detail(row), detail(name)) or detail(row) == detail(name)]
    for closer in (_plain, _stated_mhz):
        if len(found) > 1:
            found = [row for row in found if closer(row) == closer(name) is not None] or found
    return found[0] if len(found) == 1 else None
