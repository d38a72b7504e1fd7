"""Views of the scores: the terminal and Prometheus metrics."""
