"""Application use cases. Each takes the caller's `Scope`, and none depends on Slack."""
