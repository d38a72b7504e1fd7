"""Views of the scores: the terminal, the built-in page, Grafana and Prometheus."""
