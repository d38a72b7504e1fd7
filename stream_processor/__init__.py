"""Turns batches into per-round rows; start at process.py. Pure code: state and output are handed in and out."""
