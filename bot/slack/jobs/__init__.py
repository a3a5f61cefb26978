"""The stored jobs that Slack requests start: each calls operations and sends views."""
