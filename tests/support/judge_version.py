"""Digests of the builtin judge. To print them: python -m tests.support.judge_version"""

import ast
import hashlib

from evaluators import load_evaluator
from evaluators.judges.builtin import WEIGHTS_PATH
from tests.support.data import load_cases

JUDGE_DIRECTORY = WEIGHTS_PATH.parent


def normalize_source(source):
    """Return `source` in a canonical format, without comments and docstrings."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node):
            del node.body[0]
    return ast.unparse(tree)


def iter_verdicts():
    """Yield the verdicts on tests/cases. They also reveal a change outside the judge's code, such as in a library."""
    for name in ("fitting_qa", "fitting_context", "contradictions"):
        for case in load_cases(name):
            passage = case.get("context")
            for evaluator in map(load_evaluator, ("context_qa", "faithfulness") if passage else ("qa",)):
                for answer in (*case["right"], *case["wrong"], "", "I don't know."):
                    arguments = {"reference": passage or case["reference"], "retrieved": [passage or ""]}
                    result = evaluator.evaluate_strings(input=case["question"], prediction=answer, **arguments)
                    yield result.leaning, result.get("unsure")


def compute_verdict_digest(weights_path=WEIGHTS_PATH):
    return _compute_digest([weights_path.read_text("utf-8"), list(iter_verdicts())])


def compute_code_digest(directory=JUDGE_DIRECTORY):
    """Return a digest of the modules and word lists in `directory`, except `__init__.py`, which holds VERSION."""
    modules = [path.read_text("utf-8") for path in sorted(directory.glob("*.py")) if path.name != "__init__.py"]
    word_lists = [path.read_text("utf-8") for path in sorted(directory.glob("*.txt"))]
    return _compute_digest([*map(normalize_source, modules), *word_lists])


def _compute_digest(parts):
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:8]


if __name__ == "__main__":
    print(f"verdicts: {compute_verdict_digest()}\ncode: {compute_code_digest()}")
