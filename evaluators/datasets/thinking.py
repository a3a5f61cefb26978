"""Strip the thinking block that a reasoning model writes before its answer."""

import re

_TAG_NAME = r"(?i:(?:\w{1,20}:)?(?:think|thinking|thought|reasoning))"
_TAG = re.compile(rf"</?{_TAG_NAME}>|\[/?THINK\]|◁/?think▷")
_LEADING_BLOCK = re.compile(
    rf"\s*(?:<({_TAG_NAME})>.*?(?:(?i:</\1>)|\Z)|\[THINK\].*?(?:\[/THINK\]|\Z)|◁think▷.*?(?:◁/think▷|\Z))\s*", re.S
)
# In OpenAI's harmony format, thinking is the analysis channel and the answer is the final one.
_CHANNEL = re.compile(r"\s*(?:<\|start\|>assistant)?<\|channel\|>(?:analysis|final)")
_FINAL_CHANNEL = re.compile(r"<\|channel\|>final.{0,40}?<\|message\|>(.*?)(?:<\|(?:return|end)\|>|\Z)", re.S)
_ANSWER_START = re.compile(r" *[\r\n]| +[A-Z\d{\[]")


def strip_thinking(text: str) -> str:
    """Return `text` without its leading thinking blocks. An unclosed block yields ""."""
    if "<" not in text and "THINK]" not in text and "◁" not in text:
        return text
    if _CHANNEL.match(text):
        return final[1].strip() if (final := _FINAL_CHANNEL.search(text)) else ""
    start = 0
    while block := _LEADING_BLOCK.match(text, start):
        start = block.end()
    if start or not (tag := _TAG.search(text)):
        return text[start:]
    # Some chat templates put the opening tag in the prompt.
    before, after = text[: tag.start()], text[tag.end() :]
    return after.lstrip() if tag[0][1] == "/" and not _is_literal_tag(before, after) else text


def _is_literal_tag(before: str, after: str) -> bool:
    """Return whether the tag between `before` and `after` is quoted or in mid-sentence."""
    if before.endswith(("`", '"', "'", "「", "“")):
        return not after.startswith(("\n", "\r"))
    is_after_a_word = before.endswith(" ") and not before.rstrip(" ").endswith(tuple(".?!…。？！\n"))
    return is_after_a_word and not _ANSWER_START.match(after)
