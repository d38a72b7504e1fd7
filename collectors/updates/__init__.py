"""The server's check of its clients' updates. docs/updates.md has the method."""
