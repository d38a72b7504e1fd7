"""Grafana dashboards and rules, built with the Foundation SDK. They need the `grafana` extra."""
