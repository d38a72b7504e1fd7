"""The kind of machine that a CPU is usually found in, told by its name."""

import re
from functools import lru_cache

from fedgauge.hardware_refs.names import part_words

# Patterns over `part_words`. The first that fits decides.
_KINDS = [
    (kind, re.compile(pattern))
    for kind, pattern in (
        ("server", r"\b(xeon|epyc|opteron|graviton\d?|neoverse|altra|ampere\w*|grace|power ?\d+|a64fx|kunpeng)\b"),
        ("laptop", r"\bsnapdragon x\b"),
        (
            "phone or board",
            r"\b(cortex|armv\d\w*|bcm2\d+|raspberry|jetson|tegra|snapdragon|exynos|dimensity|helio|kirin|tensor g\d"
            r"|rockchip|rk3\d+\w*|apple a\d+\w?)\b",
        ),
        ("desktop", r"\b(threadripper|apple m\d+ ultra)\b"),
        # Laptop parts end in U, Y, H, M, P, V or G and a digit, with or without further letters.
        ("laptop", r"\b(apple m\d+|ryzen ai|mobile|\d{3,5}(u|y|h[a-z]*|q?m[a-z]?|p|v|g\d)|\dy\d\d)\b"),
        ("desktop", r"\b(i[3579]|ultra [3579]|ryzen|athlon|phenom|pentium|celeron|fx|2 (duo|quad))\b"),
    )
]


@lru_cache(maxsize=4096)
def device_kind(cpu: str) -> str | None:
    """`server`, `desktop`, `laptop` or `phone or board`; None for a name that does not tell."""
    words = part_words(cpu)
    return next((kind for kind, pattern in _KINDS if pattern.search(words)), None)
