"""Meters, and the sharing of their readings among the spans that are open."""
