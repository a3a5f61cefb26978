"""Generate question and answer pairs from passages."""
