"""A Flower app. The lines that fedgauge adds are marked."""
