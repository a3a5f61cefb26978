"""Whether a run passed. Every front end calls `decide_verdict`, which does no I/O."""
