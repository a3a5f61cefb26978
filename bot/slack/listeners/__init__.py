"""Each listener acknowledges a request, parses it, and calls a workflow or submits a job."""
