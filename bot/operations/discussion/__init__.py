"""The stored messages of a run's thread, and the data and model call that answer its questions."""
