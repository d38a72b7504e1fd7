"""New questions about stored runs: other profiles, values, places and hardware."""
