"""Scoring many rounds at once, by running the live scoring code on NumPy columns."""
