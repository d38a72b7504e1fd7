"""Incidents: lasting changes for the worse, found in a federation's stored rounds. Start reading at watch.py."""
