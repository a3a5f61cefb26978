"""Results as words and as files, for Slack and the terminal alike."""
