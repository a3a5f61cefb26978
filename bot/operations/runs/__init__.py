"""Create, execute and query runs."""
