"""Shared types: cases, answers, checks, grades and evaluators."""
