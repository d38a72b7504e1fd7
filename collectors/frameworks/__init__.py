"""Adapters for federated learning frameworks. None of them is imported until its adapter is used."""
