"""The carbon footprint of a run in four parts, each with a range, and the statement that sets it out."""
