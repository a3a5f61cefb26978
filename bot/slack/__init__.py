"""The Slack app: listeners acknowledge requests and submit jobs, jobs call operations, and views render results."""
