"""Runs the command as `python -m fedgauge.cli`."""

from fedgauge.cli.main import main

main()
