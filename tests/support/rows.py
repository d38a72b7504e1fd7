"""A federation's stored rows, for comparing two stores."""


def stamped_rows(series, federation, *, scores=False):
    """Each with its timestamp, which rows do not compare."""
    rows = [*series.rounds(federation), *(series.scores(federation, "default") if scores else ())]
    for dimension in ("site", "region"):
        rows += [*series.parts(federation, dimension), *series.round_parts(federation, dimension, 1, 10**6)]
    return [(row, row.stamp_ns) for row in rows]
