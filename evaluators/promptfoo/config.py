"""Convert a whole promptfoo configuration: its providers, its shared assertions, and its tests under each prompt."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any

from evaluators.catalogue import translate
from evaluators.core.assertions import Assertion
from evaluators.datasets.cells import as_text, parse_structure
from evaluators.datasets.columns import AmbiguousColumnsError
from evaluators.datasets.content import DecodedFile
from evaluators.datasets.formats import FORMATS, get_extension, read_table
from evaluators.datasets.names import Role, get_assertion_kind
from evaluators.datasets.promptfoo.assertions import parse_promptfoo_assertion
from evaluators.datasets.promptfoo.rows import PromptfooFlattener, as_list, is_promptfoo_config, is_promptfoo_test
from evaluators.datasets.promptfoo.shorthand import LIST_TYPES
from evaluators.datasets.promptfoo.templates import TemplateRenderer, TemplateRenderError, format_scalar
from evaluators.datasets.reader import DatasetFile
from evaluators.datasets.yaml_records import load_yaml
from evaluators.errors import InputError
from evaluators.promptfoo.providers import ConvertedTable, convert_provider, format_provider_id
from evaluators.promptfoo.variables import SecretVariables
from evaluators.redaction import find_secret_name
from evaluators.scoring.assertions import find_ungradable_assertions
from evaluators.text import truncate_text

# A file's name and content.
NamedFile = tuple[str, bytes]

_SUPPORTED_KEYS = ("description", "prompts", "providers", "targets", "tests", "defaultTest", "assertionTemplates")
_QUESTION_COLUMN = "__prompt"
# promptfoo treats a prompt that looks like a file name as a file, even without `file://`.
_PROMPT_FILE = re.compile(r"exec:.*|[^\s{]+\.(?:txt|md|j2|jsonl?|ya?ml|csv|[cm]?[jt]s|py)(?::\w+)?")
_MAX_LISTED_ASSERTIONS = 20


class PromptfooConversion:
    """The converted targets, checks and datasets. `omissions` lists what was not converted, and why.

    No file that the configuration references is opened. The operator supplies `tests` and `prompts` instead.
    """

    def __init__(self, file: NamedFile, tests: Sequence[NamedFile] = (), prompts: Sequence[str] = ()) -> None:
        self._name = file[0]
        documents, notes = load_yaml(*file)
        self.omissions = list(map(str, notes))
        config = documents[0] if len(documents) == 1 else None
        if not isinstance(config, dict) or config.keys().isdisjoint(_SUPPORTED_KEYS[1:]):
            raise InputError("promptfoo.not_config", name=self._name)
        self._config: dict[str, Any] = config
        if unused_keys := [key for key in config if key not in _SUPPORTED_KEYS]:
            self.omissions.append(translate("promptfoo.unused", names=", ".join(unused_keys)))
        self.targets = list(self._convert_targets())
        self.checks = self._convert_checks()
        rows = self._build_rows(tests)
        numbered_prompts: list[tuple[int, str | None]] = list(self._iterate_prompts(prompts))
        # Fall back to each test's own question only if the configuration has no prompts, usable or not.
        if not numbered_prompts and not config.get("prompts"):
            numbered_prompts = [(1, None)]
        # Datasets are keyed by prompt number, so that an unusable prompt does not rename the others.
        datasets = ((number, self._build_dataset(rows, prompt)) for number, prompt in numbered_prompts if rows)
        self.datasets = {number: dataset for number, dataset in datasets if dataset}
        self._record_ungradable_assertions()
        self.omissions = list(dict.fromkeys(self.omissions))

    def _record_omission(self, subject: str, cause: object) -> None:
        self.omissions.append(f"{truncate_text(' '.join(subject.split()), 80)}: {cause}")

    def _convert_targets(self) -> Iterator[ConvertedTable]:
        variables = SecretVariables()
        for provider in (*as_list(self._config.get("providers")), *as_list(self._config.get("targets"))):
            try:
                target = convert_provider(provider, variables)
            except InputError as error:
                self._record_omission(format_provider_id(provider), error)
                continue
            for note in target.notes:
                self._record_omission(format_provider_id(provider), note)
            yield target

    def _convert_checks(self) -> list[ConvertedTable]:
        """Return a check for each shared assertion that applies to every answer independently."""
        default_test = self._config.get("defaultTest")
        if not isinstance(default_test, dict):
            return []
        fill = partial(TemplateRenderer().render, variables={})
        checks = (
            _convert_assertion(parse_promptfoo_assertion(entry, fill)) for entry in as_list(default_test.get("assert"))
        )
        # A check is written to the settings, so an assertion that has a secret stays in the rows only.
        return [check for check in checks if check and not find_secret_name(check.table)]

    def _build_rows(self, files: Sequence[NamedFile]) -> list[dict[str, object]]:
        tests = [test for test in as_list(self._config.get("tests")) if not self._skip_external_test(test, bool(files))]
        for file in files:
            tests += self._read_tests(*file)
        flattener = PromptfooFlattener(self._config)
        rows = [row for test in tests for row in flattener.flatten_test(test)]
        # A check applies to every row, unlike an assertion under a threshold or `disableDefaultAsserts`.
        test_options = (test["options"] for test in tests if isinstance(test.get("options"), dict))
        disables_defaults = any(options.get("disableDefaultAsserts") for options in test_options)
        has_exception = any(row.get("__threshold") is not None or row.get("__obstacle") for row in rows)
        if not rows or disables_defaults or has_exception:
            self.checks = []
        return rows

    def _skip_external_test(self, test: object, has_files: bool) -> bool:
        path = test.get("path") if isinstance(test, dict) else as_text(test) or ""
        key = "promptfoo.given_instead" if has_files else "promptfoo.give_tests"
        if path is not None:
            self._record_omission(str(path), translate(key))
        return path is not None

    def _read_tests(self, name: str, data: bytes) -> list[Mapping[str, Any]]:
        if FORMATS.get(get_extension(name)) == "yaml" or get_extension(name) == "json":
            documents, notes = load_yaml(name, data)
            self.omissions += map(str, notes)
            sections = [document["tests"] if is_promptfoo_config(document) else document for document in documents]
            tests = [test for section in sections for test in as_list(section)]
            return [test for test in tests if not self._skip_external_test(test, False)]
        table, tests = read_table(name, data), []
        if get_extension(name) == "jsonl" and (jsonl_tests := _parse_jsonl_tests(data)):
            return jsonl_tests
        for column in table.header:
            if get_assertion_kind(column) not in (None, "assert", "__expected"):
                self._record_omission(column, translate("promptfoo.own_column"))
        for line, row, problem in table.iter_records():
            if problem:
                self._record_omission(f"{name}:{line}", problem)
                continue
            assertions = as_list(parse_structure(row.pop("assert", None) or None))
            # A blank setting must not override the default, but a blank variable is a value.
            cells = {key: cell for key, cell in row.items() if cell is not None and (cell != "" or key[:2] != "__")}
            tests.append({"vars": cells, "assert": assertions})
        self.omissions += map(str, table.notes)
        return tests

    def _iterate_prompts(self, files: Sequence[str]) -> Iterator[tuple[int, str]]:
        """Yield each usable prompt with its 1-based number. `files` replace the file references, in order."""
        configured_prompts, replacements = self._config.get("prompts"), iter(files)
        prompts = list(configured_prompts) if isinstance(configured_prompts, dict) else as_list(configured_prompts)
        for number, prompt in enumerate(prompts, 1):
            text = prompt.get("raw") or prompt.get("id") if isinstance(prompt, dict) else prompt
            if not isinstance(text, str):
                self._record_omission(as_text(prompt) or "", translate("promptfoo.chat_prompt"))
            elif "://" in text.partition(" ")[0] or _PROMPT_FILE.fullmatch(text):
                self._record_omission(text, translate("promptfoo.given_instead" if files else "promptfoo.give_prompt"))
                yield from ((number, replacement) for replacement in islice(replacements, 1))
            else:
                yield number, text
        yield from enumerate(replacements, len(prompts) + 1)

    def _build_dataset(self, rows: list[dict[str, object]], prompt: str | None) -> DatasetFile | None:
        """Return `rows` as a dataset whose questions are the rendered `prompt`."""
        column_mapping = {}
        if prompt is not None:
            if not (rows := self._render_questions(rows, prompt)):
                return None
            # Variables are only prompt inputs, even those named like a reference or prediction column.
            column_mapping = {str(role): "" for role in Role if role is not Role.ASSERTIONS}
            column_mapping["question"] = _QUESTION_COLUMN
        if any(row.get("__providerOutput") is not None for row in rows):
            self._record_omission("providerOutput", translate("promptfoo.stored_answers"))
        try:
            file = DatasetFile(f"{self._name}.jsonl", "\n".join(map(json.dumps, rows)).encode(), column_mapping)
        except AmbiguousColumnsError:
            self._record_omission("tests", translate("promptfoo.no_question"))
            return None
        self.omissions += map(str, file.notes)
        for cause, count in Counter(row.cause for row in file.skipped).items():
            self._record_omission(translate("promptfoo.tests", count=count), cause)
        return file

    def _render_questions(self, rows: list[dict[str, object]], prompt: str) -> list[dict[str, object]]:
        if isinstance(parse_structure(prompt), list) or re.search(r"^---\s*$|\A\s*- role:", prompt, re.M):
            self._record_omission(prompt, translate("promptfoo.chat_prompt"))
            return []
        renderer, rendered_rows = TemplateRenderer(), []
        obstacle_counts: Counter[str] = Counter()
        for row in rows:
            try:
                rendered_rows.append(row | {_QUESTION_COLUMN: renderer.render(prompt, row)})
            except TemplateRenderError as error:
                obstacle_counts[error.obstacle] += 1
        for obstacle, count in obstacle_counts.items():
            cause = translate(f"assertions.{obstacle}")
            self._record_omission(prompt, translate("promptfoo.not_asked", number=count, cause=cause))
        return rendered_rows

    def _record_ungradable_assertions(self) -> None:
        assertions = (entry for file in self.datasets.values() for row in file.rows for entry in row.case.assertions)
        causes = {str(assertion): cause for assertion, cause in find_ungradable_assertions(assertions)}
        for assertion, cause in islice(causes.items(), _MAX_LISTED_ASSERTIONS):
            self._record_omission(assertion, cause)
        if len(causes) > _MAX_LISTED_ASSERTIONS:
            self.omissions.append(translate("assertions.more", number=len(causes) - _MAX_LISTED_ASSERTIONS))


def _parse_jsonl_tests(data: bytes) -> list[Mapping[str, Any]]:
    """Return the unflattened tests of a JSONL file, or an empty list if any line is not a test."""
    try:
        entries = [json.loads(line) for line in DecodedFile(data).read_lines() if line.strip()]
    except ValueError, RecursionError:
        return []
    return entries if all(map(is_promptfoo_test, entries)) else []


def _convert_assertion(assertion: Assertion) -> ConvertedTable | None:
    if assertion.obstacle or not assertion.weight or not (table := _build_check_table(assertion)):
        return None
    negation = {"negate": True} if assertion.type != assertion.kind else {}
    return ConvertedTable(f"promptfoo-{assertion.metric or assertion.type}", table | negation)


def _build_check_table(assertion: Assertion) -> dict[str, Any] | None:
    kind, value, threshold = assertion.kind, assertion.value, assertion.threshold
    texts = list(map(format_scalar, value if isinstance(value, list) and kind in LIST_TYPES else [value]))
    if kind in ("latency", "cost") and threshold is not None:
        return {"kind": kind} | ({"max_cost": threshold} if kind == "cost" else {"max_seconds": threshold / 1000})
    if not texts or not all(text and text.strip() for text in texts):
        return None
    if kind in ("contains", "icontains", *LIST_TYPES):
        case_option = {"ignore_case": True} if kind.startswith("i") else {}
        match_option = {"match": "any"} if kind.endswith("-any") else {}
        return {"kind": "contains", "value": texts, **case_option, **match_option}
    if kind == "starts-with":
        return {"kind": "starts_with", "value": texts}
    return {"kind": "rubric", "value": texts[0]} if kind in ("llm-rubric", "model-graded-closedqa") else None
