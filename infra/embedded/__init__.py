"""The pipeline on SQLite files in the data folder."""
