"""Answer natural-language questions about a run: parse the question, call operations, and word the reply."""
