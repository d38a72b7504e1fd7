"""A model's predictions at a site, reduced to the counts and sums that may leave it."""
