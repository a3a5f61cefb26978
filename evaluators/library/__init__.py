"""Evaluate whole datasets from Python, with no database and no settings file."""
