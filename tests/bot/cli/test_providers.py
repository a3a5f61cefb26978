"""Runs against a scripted endpoint that follows each provider's documented behaviour."""

import asyncio
import os
import re
from pathlib import Path

import pytest
from aiohttp import web

from evaluators import load_evaluator
from evaluators.models.config import ModelConfig
from tests.support.data import ROOT, build_numbered_rows, get_outcome_counts, read_jsonl, write_dataset
from tests.support.endpoint import build_error_response, judge_by_containment
from tests.support.messages import get_text, has_message

EXAMPLES = re.findall(r"```ini\n(.*?)```", (ROOT / "docs/providers.md").read_text("utf-8"), re.S)
GRADE_FLAGS = ("--question", "Q?", "--reference", "a", "--prediction", "a")
BASE_URLS = {
    "openai": "https://api.openai.com/v1",
    "azure": "https://your-resource.openai.azure.com/openai/v1",
    "anthropic": "https://api.anthropic.com/v1",
    "gemini": "https://generativelanguage.googleapis.com/v1beta/openai",
    "bedrock": "https://bedrock-runtime.us-west-2.amazonaws.com/openai/v1",
    "openrouter": "https://openrouter.ai/api/v1",
    "ollama": "http://localhost:11434/v1",
    "vllm": "http://localhost:8000/v1",
}


def make_response_with_usage(call, **usage):
    choice = {"finish_reason": "stop", "message": {"content": judge_by_containment(call)}}
    return web.json_response({"choices": [choice], "usage": usage})


@pytest.mark.parametrize(("name", "example"), list(zip(BASE_URLS, EXAMPLES, strict=True)), ids=list(BASE_URLS))
def test_each_example_has_its_providers_address_and_grades_with_its_key(name, example, endpoint, gradebot):
    del os.environ["OPENAI_API_KEY"], os.environ["OPENAI_BASE_URL"]
    os.environ.update(line.split("=") for line in example.split())
    assert ModelConfig.from_environment().url == BASE_URLS[name]

    os.environ["OPENAI_BASE_URL"] = endpoint.url
    summary = gradebot("evaluate", write_dataset(), "--json")
    assert (get_outcome_counts(summary), summary["warnings"], len(endpoint.calls)) == ((6, 2, 0), [], 8)
    call = endpoint.calls[0]
    assert call.headers["Authorization"] == ("Bearer your-key" if "your-key" in example else "Bearer none")
    assert ("store" in call.body) == (name == "openai")
    assert ("max_tokens" in call.body) == (name in ("gemini", "ollama"))


def test_a_provider_that_is_misspelled_or_lacks_its_key_is_refused_and_gets_no_other_key(gradebot):
    os.environ |= {"GRADEBOT_PROVIDER": "antropic", "OPENAI_API_KEY": "sk-for-openai-alone"}
    assert "anthropic, gemini" in gradebot("runs", status=2)
    os.environ["GRADEBOT_PROVIDER"] = "anthropic"
    assert ModelConfig.from_environment().api_key is None
    assert "ANTHROPIC_API_KEY" in gradebot("grade", *GRADE_FLAGS, status=2)


def make_context_limit_script(tokens):
    """Emulate vLLM, which rejects a request whose prompt plus max_completion_tokens exceeds `tokens`."""

    def script(call):
        prompt_tokens = len(str(call.body["messages"])) // 4
        requested_tokens = prompt_tokens + call.body.get("max_completion_tokens", 0)
        message = (
            f"This model's maximum context length is {tokens} tokens. However, you requested {requested_tokens} tokens."
        )
        return build_error_response(400, message) if requested_tokens > tokens else None

    return script


@pytest.mark.parametrize("context", [4096, 1024])
def test_a_small_context_is_asked_for_a_shorter_reply(context, endpoint, gradebot):
    endpoint.script = make_context_limit_script(context)
    rows = [*build_numbered_rows(8), ("Long?", "a", "word " * 5000)]
    assert get_outcome_counts(gradebot("evaluate", write_dataset(rows), "--json")) == (6, 2, 1)


def test_a_context_too_small_for_every_row_stops_the_run_with_the_server_error(endpoint, gradebot):
    endpoint.script = make_context_limit_script(16)
    assert "maximum context length is 16" in gradebot(
        "evaluate", write_dataset([*build_numbered_rows(8), ("Blank?", "a", "")]), status=3
    )
    endpoint.script = lambda call: None
    assert get_outcome_counts(gradebot("resume", 1, "--json")) == (6, 3, 0)


@pytest.mark.parametrize(
    ("max_batch_size", "status", "message"),
    [
        (10, 400, "batch size is invalid, it should not be larger than 10."),
        (32, 413, "batch size 100 > maximum allowed batch size 32"),
        (100, 400, "at most 100 requests can be in one batch"),
    ],
)
def test_embedding_batches_are_split_until_the_server_takes_them(max_batch_size, status, message, endpoint, gradebot):
    endpoint.script = lambda call: (
        build_error_response(status, message) if len(call.body["input"]) > max_batch_size else None
    )
    summary = gradebot("evaluate", write_dataset(600), "-e", "embedding_distance", "--json")
    assert get_outcome_counts(summary, "embedding_distance") == (450, 150, 0)
    assert sum(len(call.body["input"]) > max_batch_size for call in endpoint.calls) < 20


@pytest.mark.parametrize("path", ["", "/", "/chat/completions"])
def test_an_azure_deployments_query_stays_after_the_path(path, endpoint, gradebot):
    deployments = endpoint.url.replace("/v1", "/openai/deployments")
    os.environ["OPENAI_BASE_URL"] = f"{deployments}/judge{path}?api-version=2024-10-21"
    os.environ["GRADEBOT_EMBEDDING_MODEL"] = "vectors"
    gradebot("evaluate", write_dataset(1), "-e", "qa", "-e", "embedding_distance")
    assert {call.path for call in endpoint.calls} == {
        "/openai/deployments/judge/chat/completions?api-version=2024-10-21",
        "/openai/deployments/vectors/embeddings?api-version=2024-10-21",
    }
    assert {call.headers["api-key"] for call in endpoint.calls} == {os.environ["OPENAI_API_KEY"]}


def reply_as_reasoning_model(call):
    if "temperature" in call.body and call.body.get("reasoning_effort") != "none":
        return build_error_response(
            400, "Unsupported value: 'temperature' does not support 0 with this model.", param="temperature"
        )
    return None


@pytest.mark.parametrize("model", ["gpt-6-luna", "a-deployment"])
def test_a_reasoning_judge_keeps_temperature_zero(model, endpoint, gradebot):
    endpoint.script, os.environ["GRADEBOT_JUDGE_MODEL"] = reply_as_reasoning_model, model
    summary = gradebot("evaluate", write_dataset(), "--json")
    assert {call.body.get("temperature") for call in endpoint.calls} == {0}
    assert (get_outcome_counts(summary), summary["warnings"]) == ((6, 2, 0), [])


def test_a_chosen_effort_is_another_judge_and_each_run_says_that_its_verdicts_are_sampled(endpoint, gradebot):
    endpoint.script = reply_as_reasoning_model
    gradebot("evaluate", write_dataset(), "--suite", "faq")
    os.environ["GRADEBOT_REASONING_EFFORT"] = "low"
    assert has_message(gradebot("evaluate", "rows.csv", "--suite", "faq"), "model.left_out_temperature")
    assert endpoint.calls[-1].body["reasoning_effort"] == "low"
    summary = gradebot("show", 2, "--json")
    assert (summary["comparison"]["status"], len(summary["warnings"])) == ("not_comparable", 1)
    cached = gradebot("evaluate", "rows.csv", "--json")
    assert (cached["usage"]["calls"], cached["warnings"]) == (0, summary["warnings"])
    assert has_message(gradebot("grade", *GRADE_FLAGS), "model.left_out_temperature")


@pytest.mark.parametrize("completion_tokens", [500, 100], ids=["reasoning in the completion", "only in the total"])
def test_cost_counts_cached_and_reasoning_tokens(completion_tokens, endpoint, gradebot):
    prices = "{ input = 1, output = 4, cache_read = 0.1, cache_write = 1.25 }"
    Path("gradebot.toml").write_text(f"[prices]\ngpt-6-luna = {prices}")
    details = {"cached_tokens": 600, "cache_write_tokens": 200}
    endpoint.script = lambda call: make_response_with_usage(
        call, prompt_tokens=1000, completion_tokens=completion_tokens, total_tokens=1500, prompt_tokens_details=details
    )
    cost = gradebot("evaluate", write_dataset(1), "--json")["usage"]["cost"]
    assert cost == pytest.approx((200 + 60 + 250 + 2000) / 1e6)


def test_ollama_is_asked_one_request_at_a_time(endpoint, gradebot):
    os.environ["GRADEBOT_PROVIDER"] = "ollama"
    endpoint.script = lambda call: asyncio.sleep(0.02)
    assert (get_outcome_counts(gradebot("evaluate", write_dataset(), "--json")), endpoint.max_in_flight) == (
        (6, 2, 0),
        1,
    )
    gradebot("evaluate", "rows.csv", "--no-cache", "--concurrency", 4)
    assert endpoint.max_in_flight > 1


def test_a_prompt_that_ollama_would_truncate_is_ungraded_until_the_context_is_raised(endpoint, gradebot):
    os.environ["GRADEBOT_PROVIDER"] = "ollama"
    # Digits take a token each, so this prompt looks short enough until the server has counted it.
    endpoint.script = lambda call: make_response_with_usage(
        call, prompt_tokens=2050 if "1234" in call.material["answer"] else 300
    )
    rows = [("Short?", "a", "a"), ("Long?", "a", "a word " * 3000), ("Digits?", "a", "a 1234567890 " * 900)]
    gradebot("evaluate", write_dataset(rows), "-o", "out.jsonl")
    results = read_jsonl(Path("out.jsonl"))
    assert [result["outcome"] for result in results] == ["passed", "ungraded", "ungraded"]
    assert all("OLLAMA_CONTEXT_LENGTH" in result["reasoning"] for result in results[1:])
    os.environ["GRADEBOT_CONTEXT_TOKENS"] = "32768"
    assert get_outcome_counts(gradebot("resume", 1, "--json")) == (3, 0, 0)


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (lambda: build_error_response(403, "Country, region, or territory not supported"), "territory not supported"),
        (
            lambda: web.Response(status=403, text="<html><style>p{}</style><h1>Blocked by policy 7</h1></html>"),
            get_text("model.forbidden", variable="OPENAI_API_KEY", detail="Blocked by policy 7"),
        ),
    ],
)
def test_a_403_shows_the_servers_reason(reply, reason, endpoint, gradebot):
    endpoint.script = lambda call: reply()
    output = " ".join(gradebot("evaluate", write_dataset(), status=3).split())
    assert reason in output
    assert not has_message(output, "model.key")


def test_a_judge_model_without_an_endpoint_warns_of_the_builtin_fallback(gradebot):
    os.environ["GRADEBOT_JUDGE_MODEL"] = "my-judge"
    assert "my-judge" in gradebot(
        "evaluate", write_dataset(), "--fail-under", "10%", "-o", "summary.md", "-o", "report.html"
    )
    assert all("my-judge" in Path(name).read_text("utf-8") for name in ("summary.md", "report.html"))
    assert "my-judge" in gradebot("doctor")
    with pytest.warns(UserWarning, match="my-judge"):
        load_evaluator("qa")
    for arguments in (["--judge", "builtin"], ["-e", "exact_match"]):
        assert gradebot("evaluate", "rows.csv", *arguments, "--json")["warnings"] == []


def test_one_long_row_leaves_the_other_rows_their_budget(endpoint, gradebot):
    endpoint.script = make_context_limit_script(8192)
    gradebot("evaluate", write_dataset([("Long?", "a", "word " * 4000), *build_numbered_rows(2)]), "--concurrency", 1)
    assert [call.body["max_completion_tokens"] for call in endpoint.calls] == [4096, 1024, 4096, 4096]


def test_a_baseline_is_compared_only_under_the_effort_that_was_sent(endpoint, gradebot):
    gradebot("evaluate", write_dataset(), "--suite", "faq")
    statuses = []
    for effort in ("none", "default"):
        os.environ["GRADEBOT_REASONING_EFFORT"] = effort
        statuses.append(gradebot("evaluate", "rows.csv", "--suite", "faq", "--json")["comparison"]["status"])
    assert statuses == ["unchanged", "not_comparable"]


def define_model_target(url, extra_settings):
    Path("gradebot.toml").write_text(
        f'[targets.bot]\nkind = "model"\nmodel = "m"\nbase_url = "{url}"\n{extra_settings}'
    )


def test_a_targets_own_server_never_gets_the_judges_key(endpoint, gradebot):
    define_model_target(f"{endpoint.url}/other", 'provider = "openai"')
    assert "api_key" in gradebot("evaluate", write_dataset(), "--target", "bot", status=2)
    assert endpoint.calls == []


def test_a_targets_limits_can_be_raised(endpoint, gradebot):
    define_model_target(endpoint.url, 'provider = "ollama"\nconcurrency = 4\ncontext_tokens = 32768')
    endpoint.script, endpoint.delay = lambda call: "a", 0.1
    rows = [(f"{n} {'word ' * 5000}?", "a", "") for n in range(4)]
    summary = gradebot("evaluate", write_dataset(rows), "--target", "bot", "-e", "exact_match", "--json")
    assert (get_outcome_counts(summary, "exact_match"), endpoint.max_in_flight > 1) == ((4, 0, 0), True)
