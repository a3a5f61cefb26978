"""Requests to OpenAI or a compatible server."""
