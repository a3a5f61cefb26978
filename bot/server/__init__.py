"""The long-running process: its jobs, events, scheduler and HTTP routes. Slack attaches to it."""
