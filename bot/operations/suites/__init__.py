"""Define, run, schedule and regrade suites, and decide which scheduled reports to post."""
