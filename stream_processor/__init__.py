"""Events to per-round aggregates. Pure code: state and output are handed in and out."""
