"""Evaluating the alert rules, keeping their states, and notifying a webhook."""
