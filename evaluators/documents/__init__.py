"""Split documents into passages, which question generation and the docs target use."""
