"""Save datasets, and generate them from documents."""
