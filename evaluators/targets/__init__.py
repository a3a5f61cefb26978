"""The system under test. A target turns questions into answers."""
