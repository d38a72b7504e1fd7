"""The demo's sites. Their places and processors are declared: everything really runs on this machine."""

from dataclasses import dataclass

MAX_CLIENTS = 100

DESCRIPTION = {
    "overview": "The fedgauge demo: a small neural network that reads handwritten digits, trained by FedAvg.",
    "purpose": "To show a federation's emissions and trust score while it runs.",
    "background": "Every site runs on one machine. Their places and processors are declared.",
    "provenance": "scikit-learn's copy of the UCI Optical Recognition of Handwritten Digits data.",
    "preprocessing": (
        "Pixel values divided by 16. Each image is augmented with eight copies, shifted by half a pixel. They stay "
        "with it, at one site and on one side of its split, so nine rows tell less than nine images would. The groups "
        "are the images with more ink than the median one, and the rest."
    ),
}

SERVER_PLACE, SERVER_CPU = "CH", "Intel Core i7-8650U"

# Country, processor, and the country that it moves to, if it does.
_SITES = (
    ("CH", "Intel Core i7-1250U", "ZA"),
    ("SE", "Intel Core i5-1335U", "IN"),
    ("FR", "Intel Core i7-8650U", "IN"),
    ("NO", "Intel Core i7-1250U", None),
    ("FI", "Intel Core i5-1335U", "PL"),
    ("AT", "Intel Core i7-8650U", "ZA"),
    ("BR", "Intel Core i7-6800K", "ZA"),
    ("ES", "Intel Core i5-1335U", None),
)


@dataclass(frozen=True, slots=True)
class PlannedSite:
    """One client of the demo: its name, country and processor, and the country that it moves to, if any."""

    name: str
    place: str
    cpu: str
    moves_to: str | None


def sites(count: int) -> list[PlannedSite]:
    """The demo's clients. Beyond eight, the countries and processors repeat."""
    return [PlannedSite(f"site-{number + 1}", *_SITES[number % len(_SITES)]) for number in range(count)]


def moving_round(rounds: int) -> int:
    """The round in which sites move to dirty grids: the first past halfway."""
    return rounds // 2 + 1


def probing_round(rounds: int) -> int:
    """The round in which the model is probed: the last before the move, so that later rounds show the move alone."""
    return max(1, rounds // 2)
