"""Backing up a running deployment, and restoring it."""
