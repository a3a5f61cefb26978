"""The offline judge: deterministic rules, and a logistic model over words, characters and numbers."""

from pathlib import Path

WEIGHTS_PATH = Path(__file__).with_name("weights.json")
# Stored with each run: a new value makes every suite regrade its baseline, so change it only if verdicts can change.
# tests/evaluators/test_builtin_judge.py fails when the verdicts, weights or code differ from its recorded digests.
VERSION = "builtin-3.050a8651"
