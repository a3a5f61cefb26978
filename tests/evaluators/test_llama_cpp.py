"""Protocol tests against a real llama.cpp server. The model is too small for its verdicts to be meaningful."""

import os
import shutil
import socket
import subprocess
import time
import urllib.request
from contextlib import suppress

import pytest

from tests.support.data import as_csv, read_jsonl
from tests.support.tools import skip_or_fail

pytestmark = pytest.mark.slow


@pytest.fixture
def llama_server(tmp_path):
    server, model = os.environ.get("LLAMA_SERVER") or shutil.which("llama-server"), os.environ.get("LLAMA_MODEL")
    if not (server and model):
        skip_or_fail("the llama.cpp test needs LLAMA_SERVER and LLAMA_MODEL, which .ci/run sets up")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} -c 4096 -n 600 -np 1 -t 1 --embeddings --pooling mean"
    log = tmp_path / "llama.log"
    with (
        log.open("w") as output,
        subprocess.Popen([server, "-m", model, *options.split()], stdout=output, stderr=output) as process,
    ):
        try:
            while not is_server_ready(port):
                assert process.poll() is None, log.read_text()
                time.sleep(0.2)
            os.environ["OPENAI_BASE_URL"] = f"http://127.0.0.1:{port}/v1"
            (tmp_path / "gradebot.toml").write_text("timeout = 300")
            yield
        finally:
            process.kill()


def is_server_ready(port):
    with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health"):
        return True
    return False


def test_schema_bound_verdicts_and_embeddings(llama_server, gradebot, tmp_path):
    (tmp_path / "one.csv").write_bytes(as_csv([("What is the capital of France?", "Paris", "Paris")]))
    evaluators = ["-e", "qa", "-e", "score_string", "-e", "embedding_distance"]
    summary = gradebot("evaluate", "one.csv", *evaluators, "-o", "out.jsonl", "--json")
    qa, rating, distance = read_jsonl(tmp_path / "out.jsonl")
    assert qa["value"] in ("CORRECT", "INCORRECT"), qa
    assert qa["reasoning"]
    assert rating["score"] in range(1, 11), rating
    assert distance["score"] == pytest.approx(0, abs=1e-6)
    # One request each: no verdict was retried, so the server enforced the schema.
    assert summary["usage"]["calls"] == 3
    assert summary["usage"]["output_tokens"] > 0


def test_a_pair_is_written_and_the_docs_target_answers(llama_server, gradebot, tmp_path):
    passage = "The Ridge tent weighs 2 kg."
    (tmp_path / "guide.md").write_text(f"# Ridge tent\n\n{passage}\n")
    generation = gradebot("generate", "guide.md", "--count", 1, "--kind", "direct", "--json")
    assert generation["usage"]["calls"] >= generation["made"] >= 1
    # The server enforced the verification schema too.
    assert "unverified" not in generation["dropped"]

    (tmp_path / "one.csv").write_bytes(as_csv([("What does it weigh?", passage)], ["question", "context"]))
    gradebot("evaluate", "one.csv", "--target", "docs", "-e", "retrieval_hit")
    row = gradebot("show", 1, "--row", 1, "--json")
    search, answer = row["trace"]["steps"]
    assert (search["to"], row["retrieved"]) == ("BM25 + embeddings", [passage])
    assert row["prediction"] == answer["reply"].strip() != ""


def test_streamed_and_unstreamed_conversations_have_the_same_answers(llama_server, gradebot, tmp_path):
    def format_target(name, stream, path):
        return f"""
            [targets.{name}]
            kind = "http"
            url = "${{OPENAI_BASE_URL}}/chat/completions"
            body.messages = "{{messages}}"
            body.stream = {stream}
            body.temperature = 0
            body.max_tokens = 16
            body.cache_prompt = false
            prediction = "choices[0].{path}.content"
            """

    (tmp_path / "gradebot.toml").write_text(
        format_target("unstreamed", "false", "message") + format_target("streamed", "true", "delta") + 'stream = "sse"'
    )
    turns = [("a", "My name is Ann."), ("a", "What is my name?")]
    (tmp_path / "chat.csv").write_bytes(as_csv(turns, ["conversation_id", "question"]))
    for name in ("unstreamed", "streamed"):
        gradebot("evaluate", "chat.csv", "--target", name, "-e", "latency:300", "-o", f"{name}.jsonl")
    unstreamed, streamed = read_jsonl(tmp_path / "unstreamed.jsonl"), read_jsonl(tmp_path / "streamed.jsonl")
    assert [line["prediction"] for line in streamed] == [line["prediction"] for line in unstreamed]
    assert all(line["prediction"] and 0 < line["first_token_seconds"] < line["answer_seconds"] for line in streamed)
    assert streamed[1]["messages"][1] == {"role": "assistant", "content": streamed[0]["prediction"]}
