"""The weight of the clients' grids in the alerts on sustainability.

A profile that scores carbon on a scale from micrograms to tonnes moves little when sites go from hydro to coal. That is
still worth an alert, so under such a profile the alerts also hold the grids to the thesis's scale.
"""

from fedgauge.scoring.normalisers import scaled_score

_CLEANEST_G_PER_KWH, _DIRTIEST_G_PER_KWH = 20, 795
# Of the thesis's sustainability pillar.
CLIENT_GRIDS_SHARE = 0.25


def grid_score(g_per_kwh: float) -> float:
    """A grid's score in the thesis."""
    return 1 - scaled_score(g_per_kwh, _CLEANEST_G_PER_KWH, _DIRTIEST_G_PER_KWH)
