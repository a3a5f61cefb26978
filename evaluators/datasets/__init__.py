"""Parse dataset files into cases and answers."""
