"""The help message."""

from bot.slack.views.blocks import SlackMessage, build_line, build_note, build_rich, build_text, build_titled_line
from evaluators.catalogue import translate
from evaluators.models.config import ModelConfig

_RUN_TOPICS = ("grade", "grade_form", "evaluate", "mention", "genqa", "runs", "show", "compare", "cancel")
_MANAGEMENT_TOPICS = ("datasets", "download", "schedule", "suites", "report", "judge", "share", "delete")


def render_help(models: ModelConfig, error: str | None = None) -> SlackMessage:
    lines = [build_titled_line(error or translate("help.intro"))]
    for topic in _RUN_TOPICS + _MANAGEMENT_TOPICS:
        usage = build_text(translate(f"help.{topic}.usage"), code=True)
        lines.append(build_line(usage, f"  {translate(f'help.{topic}.does')}"))
    judge = translate("help.model" if models.is_available else "help.builtin", judge=models.judge_model)
    return SlackMessage(translate("help.intro"), [build_rich(*lines), build_note(judge)])
