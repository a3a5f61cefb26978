"""SQLite. All SQL is here. Each function takes a connection, and `Store` runs it off the event loop."""
