"""A file with its own assertions, shared in Slack."""

from tests.support.data import as_csv
from tests.support.messages import get_text
from tests.support.slack import get_button_ids, get_visible_text, shows_message


async def test_an_upload_is_graded_by_its_assertions_and_the_thread_names_the_failure(slack):
    rows = [("How long?", "30 days", "30 days"), ("How much?", "It is free.", "500 yen")]
    data = as_csv(rows, ("question", "prediction", "must_contain"))
    summary, *thread = await slack.upload(data, "rules.csv", "@Gradebot")
    assert f"assertions: {get_text('summary.rate', rate='50.0%', low='9.5%', high='90.5%')}" in get_visible_text(
        summary
    )
    assert shows_message(thread[0], "assertions.failed", assertion="includes: 500 yen")


async def test_a_file_of_assertions_without_answers_is_offered_as_a_dataset(slack):
    data = as_csv([("How long?", "30 days", "sorry")], ("question", "must_contain", "must_not_contain"))
    (message,) = await slack.upload(data, "rules.csv", "@Gradebot")
    assert "use_columns" not in get_button_ids(message)
    assert "rules" in get_visible_text((await slack.type("/gradebot datasets"))[0])
