"""Property tests whose examples are whole federations, and so too slow to run all of them in the quick tier."""

import pytest
from hypothesis import given, settings


def for_all(*strategies, examples=60):
    """Hypothesis's `given` as two tests: a quarter of the examples in the quick tier, and all in the full one."""
    counts = [pytest.param(examples // 4, id="some"), pytest.param(examples, id="all", marks=pytest.mark.full)]

    def decorate(test):
        @pytest.mark.parametrize("count", counts)
        def in_each_tier(count):
            settings(max_examples=count)(given(*strategies)(test))()

        return in_each_tier

    return decorate
