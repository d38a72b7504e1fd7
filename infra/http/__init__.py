"""The service's HTTP routes, and the clients of another machine's service and of Grafana."""
