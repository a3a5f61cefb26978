import json
import re
from urllib.parse import parse_qs, urlsplit

from bot.sandbox.web_api import REQUIRED_SCOPES
from bot.sandbox.workspace import Workspace
from bot.slack import doctor
from tests.support.data import ROOT

MANIFEST = json.loads((ROOT / "deploy/slack-manifest.json").read_bytes())
SOURCE = "\n".join(path.read_text("utf-8") for path in (ROOT / "bot/slack").rglob("*.py"))
GRANTED_SCOPES = set(MANIFEST["oauth_config"]["scopes"]["bot"])
CHANNEL_TYPES = ("channels", "groups", "im")


def get_listener_names(kind):
    return set(re.findall(rf'@(?:app\.{kind}\(|route\("{kind}", )"([^"]+)"', SOURCE))


def test_the_sandbox_uses_the_manifest_that_is_deployed():
    assert Workspace().manifest == MANIFEST


def test_manifest_commands_shortcuts_and_events_match_the_listeners():
    assert {entry["command"] for entry in MANIFEST["features"]["slash_commands"]} == get_listener_names("command")
    assert {entry["callback_id"] for entry in MANIFEST["features"]["shortcuts"]} == get_listener_names("shortcut")
    events = get_listener_names("event") - {"message"} | {
        f"message.{kind}" for kind in CHANNEL_TYPES if "message" in get_listener_names("event")
    }
    assert set(MANIFEST["settings"]["event_subscriptions"]["bot_events"]) == events


def test_manifest_scopes_match_the_api_calls_and_listeners():
    scopes_by_method = {method.replace(".", "_"): {scope} for method, scope in REQUIRED_SCOPES.items()} | {
        "files_upload_v2": {"files:write"},
        "users_conversations": {"channels:read", "groups:read"},
        **dict.fromkeys(
            ["conversations_history", "conversations_replies"], frozenset(f"{kind}:history" for kind in CHANNEL_TYPES)
        ),
        **dict.fromkeys(
            ["auth_test", "apps_connections_open", "views_open", "views_update", "views_publish"], frozenset()
        ),
    }
    called_methods = set(re.findall(r"\bclient\.([a-z]+_\w+)", SOURCE))
    listener_scopes = {"commands"} | ({"app_mentions:read"} if "app_mention" in get_listener_names("event") else set())
    assert (
        listener_scopes.union(*(scopes_by_method[method] for method in called_methods))
        == GRANTED_SCOPES
        == doctor.BOT_SCOPES
    )


def test_the_manual_gives_a_reason_for_each_scope_and_a_link_that_makes_this_app():
    page = (ROOT / "docs/slack.md").read_text("utf-8")
    documented_scopes = {
        scope for cell in re.findall(r"^\| (`[a-z].*?) \|", page, re.M) for scope in re.findall("`(.+?)`", cell)
    }
    assert documented_scopes == GRANTED_SCOPES
    for name in ("README.md", "docs/slack.md"):
        link = re.search(r"https://api.slack.com/apps\?\S+", (ROOT / name).read_text("utf-8"))[0]
        assert json.loads(parse_qs(urlsplit(link).query)["manifest_json"][0]) == MANIFEST
