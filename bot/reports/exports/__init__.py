"""File writers for runs and datasets. Each one streams, so memory use is independent of size."""
