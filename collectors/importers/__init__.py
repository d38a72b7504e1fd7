"""Other tools' files, read as ordinary events."""
