"""JSON Schema validation. It is slow to import, so it is loaded on first use."""
