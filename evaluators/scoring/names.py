"""Evaluator names as constants, compatible with LangChain's."""

from enum import StrEnum


class EvaluatorType(StrEnum):
    """Other evaluators have no constant, and are loaded by their name as a string."""

    QA = "qa"
    CONTEXT_QA = "context_qa"
    COT_QA = "cot_qa"
    CRITERIA = "criteria"
    LABELED_CRITERIA = "labeled_criteria"
    SCORE_STRING = "score_string"
    LABELED_SCORE_STRING = "labeled_score_string"
    STRING_DISTANCE = "string_distance"
    EMBEDDING_DISTANCE = "embedding_distance"
    EXACT_MATCH = "exact_match"
    REGEX_MATCH = "regex_match"
    JSON_VALIDITY = "json_validity"
    JSON_EQUALITY = "json_equality"
    JSON_EDIT_DISTANCE = "json_edit_distance"
    JSON_SCHEMA_VALIDATION = "json_schema_validation"
    PAIRWISE_STRING = "pairwise_string"
    LABELED_PAIRWISE_STRING = "labeled_pairwise_string"
    PAIRWISE_STRING_DISTANCE = "pairwise_string_distance"
    PAIRWISE_EMBEDDING_DISTANCE = "pairwise_embedding_distance"
    RETRIEVAL_HIT = "retrieval_hit"
    FAITHFULNESS = "faithfulness"
