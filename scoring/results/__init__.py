"""Stored runs as tables, and set side by side: what a researcher takes into a notebook or a paper."""
