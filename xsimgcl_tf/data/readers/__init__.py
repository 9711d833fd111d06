"""Readers that turn files, databases and in-memory tables into an `EventLog`."""
