"""Load the data that reports display."""
