import ast
import string
import tomllib

import pytest

from evaluators import catalogue
from evaluators.catalogue import Notice, load_templates, use_language
from evaluators.errors import CodedError
from tests.support.data import ROOT

DIRECTORIES = [ROOT / "bot/messages", ROOT / "evaluators/messages"]


def get_placeholders(template):
    text = template if isinstance(template, str) else template["other"]
    return {(name, format_spec) for _, name, format_spec, _ in string.Formatter().parse(text) if name}


def list_literals(node):
    if isinstance(node, ast.IfExp):
        return list_literals(node.body) + list_literals(node.orelse)
    return [node.value] if isinstance(node, ast.Constant) and isinstance(node.value, str) else []


def list_subclass_names(parent):
    return [parent.__name__, *(name for child in parent.__subclasses__() for name in list_subclass_names(child))]


@pytest.mark.parametrize("language", catalogue.LANGUAGES)
def test_no_code_is_defined_twice(language):
    paths = [path for directory in DIRECTORIES for path in directory.glob(f"*.{language}.toml")]
    codes = [code for path in paths for code, _ in catalogue._flatten(tomllib.loads(path.read_text("utf-8")))]
    assert len(codes) == len(set(codes)) > 0


@pytest.mark.parametrize("language", ["ja", "zh"])
@pytest.mark.parametrize("directory", DIRECTORIES, ids=lambda directory: directory.parent.name)
def test_a_language_has_every_message_with_the_same_placeholders(directory, language):
    english, translated = load_templates(str(directory), "en"), load_templates(str(directory), language)
    # Each language has its own patterns for generated questions.
    codes = {code for code in english.keys() | translated.keys() if not code.startswith("question.")}
    assert sorted(codes - (english.keys() & translated.keys())) == []
    assert [code for code in codes if get_placeholders(english[code]) != get_placeholders(translated[code])] == []


@pytest.mark.parametrize("package", ["bot", "storage", "evaluators"])
def test_every_literal_code_exists_and_gets_its_parameters(package):
    """A notice is rendered long after it is made, so a mistake would otherwise show only then."""
    directories = DIRECTORIES[1:] if package == "evaluators" else DIRECTORIES
    templates = {code: text for path in directories for code, text in load_templates(str(path), "en").items()}
    callees = {"translate", "Notice", "build_field", *list_subclass_names(CodedError)}
    problems = []
    for path in (ROOT / package).rglob("*.py"):
        for call in ast.walk(ast.parse(path.read_text("utf-8"))):
            if not (isinstance(call, ast.Call) and getattr(call.func, "id", None) in callees and call.args):
                continue
            for code in list_literals(call.args[0]):
                names = {keyword.arg for keyword in call.keywords}
                required = {name for name, _ in get_placeholders(templates.get(code, ""))}
                if code not in templates or (None not in names and required - names):
                    problems.append(f"{path.name}:{call.lineno} {code}")
    assert problems == []


def test_a_notice_is_rendered_in_the_language_of_its_reader():
    notice = Notice("run.not_graded", cause=CodedError("error.no_run", run=7))
    with use_language("ja"):
        expected = catalogue.translate("run.not_graded", cause=catalogue.translate("error.no_run", run=7))
        assert str(notice) == expected
    assert str(notice) != expected
