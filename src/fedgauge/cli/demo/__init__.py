"""A real federation, trained and scored live."""
