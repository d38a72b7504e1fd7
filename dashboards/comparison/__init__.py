"""Compared runs as a table for the terminal, a spreadsheet or a paper, and as a figure."""
