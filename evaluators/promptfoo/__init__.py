"""Convert a promptfoo configuration into targets, checks and datasets, for `gradebot import`."""
