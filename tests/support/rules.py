"""Add rules to a suite through the Slack form, and script a rubric judge."""

from tests.support.endpoint import build_verdict_json


def judge_refund_rubric(call):
    """Fail a rubric if the answer contains "refund". Return None, for the default reply, on other calls."""
    if "rule" in call.material:
        return (
            build_verdict_json("N", "It says “refund”.")
            if "refund" in call.material["answer"]
            else build_verdict_json("Y")
        )
    return None


async def open_rule_form(slack):
    await slack.click((await slack.type("/gradebot suites"))[0], "add_rule")


async def try_rule(slack, name, text, kind="must_not_contain", **form_values):
    """Return the trial's message."""
    await open_rule_form(slack)
    return (await slack.submit(name=name, text=text, kind=kind, **form_values))[0]


async def save_rule(slack, *rule, **form_values):
    trial = await try_rule(slack, *rule, **form_values)
    await slack.click(trial, "save_rule")
    return trial
