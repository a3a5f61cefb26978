"""Compare a run with its baseline, or with another run."""
