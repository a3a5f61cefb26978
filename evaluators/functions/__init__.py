"""Read an operator's Python function from its file, and call it in a subprocess."""
