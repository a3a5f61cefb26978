"""Monitors (suites over live traffic): ingestion, sampling and drift detection."""
