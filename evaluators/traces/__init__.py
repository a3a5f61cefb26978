"""Live traffic: reading OpenTelemetry traces as answers, masking them, and grouping their questions."""
