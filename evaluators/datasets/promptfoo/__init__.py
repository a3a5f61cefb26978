"""Parse promptfoo's tests, with no file access, network access or code execution."""
