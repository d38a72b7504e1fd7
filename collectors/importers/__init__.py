"""Importers, which turn other tools' files into ordinary batches."""
