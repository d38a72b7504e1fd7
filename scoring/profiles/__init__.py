"""The built-in scoring profiles, as data files."""
