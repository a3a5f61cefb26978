"""Grade an LLM application's answers. `__all__` here and in `statistics` is the whole public API."""

from evaluators.errors import InputError, ModelError
lazy from evaluators.core.cases import Answer, Case
lazy from evaluators.library.comparison import compare
lazy from evaluators.library.evaluation import aevaluate, evaluate
lazy from evaluators.library.run import Run
lazy from evaluators.scoring.criteria import Criteria
lazy from evaluators.scoring.names import EvaluatorType
lazy from evaluators.string_evaluator import Result, load_evaluator

__all__ = [
    "Answer", "Case", "Criteria", "EvaluatorType", "InputError", "ModelError", "Result", "Run",
    "aevaluate", "compare", "evaluate", "load_evaluator",
]  # fmt: skip
