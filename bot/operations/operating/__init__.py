"""Administration: diagnostics, backups, sharing and deletion."""
