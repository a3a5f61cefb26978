import json
import random
import re
import subprocess
from pathlib import Path

import pytest

from tests.support.slack import walk_nodes
from tests.support.tools import get_node_tools_directory
from tests.support.tour import open_recording_sandbox, visit_all_screens

FRAGMENTS = ["&", "<!channel>", "<@U1>", "<http://x|y>", "*", "`", "\n", " ", "語", "😀", '"', "{x}", "a", "1"]


def create_text_generator(seed):
    """Return a seeded generator of text made of FRAGMENTS, either `limit` characters long or very short."""
    rng = random.Random(seed)

    def make_text(limit):
        fragments = rng.sample(FRAGMENTS, rng.choice([1, 2, len(FRAGMENTS)])) if seed else ["&"]
        return "".join(rng.choices(fragments, k=limit))[: limit if not seed or rng.random() < 0.8 else 2]

    return make_text


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "locale"), [(0, "en-US"), (1, "ja-JP"), (2, "zh-CN")])
async def test_every_view_keeps_to_slacks_limits_and_text_stays_text(endpoint, seed, locale, caplog):
    async with open_recording_sandbox() as (sandbox, recorder):
        await visit_all_screens(sandbox, endpoint, create_text_generator(seed), locale)
    assert not recorder.refusals
    assert [record for record in caplog.records if record.levelname == "ERROR"] == []
    for node in walk_nodes([body for _, body in recorder.calls]):
        if node.get("type") == "mrkdwn":
            assert re.fullmatch(r"(<@U\w+> ?)+", node["text"])
        elif isinstance(node.get("text"), str) and node.get("type") != "text":
            assert "<" not in node["text"]


@pytest.mark.slow
async def test_every_view_is_what_slacks_own_types_describe(endpoint):
    tools = get_node_tools_directory()
    async with open_recording_sandbox() as (sandbox, recorder):
        await visit_all_screens(sandbox, endpoint, lambda limit: "words")
    assert {body["view"]["type"] for _, body in recorder.calls if "view" in body} == {"modal", "home"}
    assert {"chat.postMessage", "response_url"} <= {method for method, body in recorder.calls if body.get("blocks")}

    lines = {
        f"{json.dumps(body['blocks'])} satisfies KnownBlock[];" for _, body in recorder.calls if body.get("blocks")
    }
    lines |= {f"{json.dumps(body['view'])} satisfies Strict<View>;" for _, body in recorder.calls if "view" in body}
    preamble = [
        f"import type {{ KnownBlock, View }} from {json.dumps(str(tools / 'node_modules/@slack/types'))};",
        "type Strict<V> = V extends View ? Omit<V, 'blocks'> & { blocks: KnownBlock[] } : never;",
        "// @ts-expect-error",
        "void ([{ type: 'divider', text: 'x' }] satisfies KnownBlock[]);",
    ]
    Path("views.ts").write_text("\n".join([*preamble, *(f"void ({line[:-1]});" for line in lines)]))
    options = ["--noEmit", "--strict", "--skipLibCheck", "--target", "es2022", "--moduleResolution", "bundler"]
    process = subprocess.run([tools / "node_modules/.bin/tsc", *options, "views.ts"], capture_output=True, text=True)
    assert (process.returncode, process.stdout[:3000]) == (0, "")
