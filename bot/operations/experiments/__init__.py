"""Evaluate one target or, as an experiment, several on the same cases and checks, and rank them."""
