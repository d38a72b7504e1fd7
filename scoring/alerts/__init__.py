"""The alert rules, and the signals that they watch."""
