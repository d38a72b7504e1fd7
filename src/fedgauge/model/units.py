"""Constants of the carbon model. Inside fedgauge, energy is kWh and emissions are grams of CO2-equivalent."""

JOULES_PER_KWH = 3.6e6

# Network energy, as used by FederatedTrust (Zumtaugwald 2023).
KWH_PER_BYTE = 2.24e-10

# CodeCarbon's figure. It prices energy from an unknown place, and is never evidence for a score.
WORLD_G_PER_KWH = 475.0
WORLD_REGION = "world"
# The region of a site that gives its grid's intensity, and no place.
UNNAMED_REGION = "unnamed"
