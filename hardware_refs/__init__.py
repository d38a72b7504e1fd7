"""Processor efficiency and grid intensity look-ups."""
