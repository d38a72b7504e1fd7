"""The fedgauge command."""
