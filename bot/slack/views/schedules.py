"""The schedule form, a schedule's message, and the list of schedules."""

import re
from collections.abc import Sequence

from bot.operations.records import Schedule, ScheduleConfig, Suite
from bot.operations.suites.cron import parse_time_zone
from bot.operations.suites.schedules import FormerChannel, ScheduleAction, list_upcoming_times
from bot.reports import wording
from bot.reports.wording.suites import describe_schedule_config
from bot.slack.form_values import FormMetadata, FormValues
from bot.slack.views import blocks as ui
from bot.slack.views.blocks import Block, SlackMessage, build_field
from bot.slack.views.channels import CHANNEL, build_channel_link, build_channel_message
from evaluators import InputError
from evaluators.catalogue import current_language, translate

PAGE_SIZE = 12
# The weekday field of each choice that needs no cron text.
_DAYS = {"daily": "*", "weekdays": "1-5", "weekly": "1"}


def parse_schedule_form(inputs: FormValues) -> ScheduleConfig:
    """Raises `InputError` for an unknown time zone."""
    hour, minute = map(int, (inputs.get_text("time") or "09:00").split(":"))
    days = _DAYS.get(inputs.get_choice("days") or "daily")
    cron = f"{minute} {hour} * * {days}" if days else " ".join((inputs.get_text("cron") or "").split())
    zone = parse_time_zone(inputs.get_text("zone") or "UTC").key
    asks, only_changes = inputs.get_choice("source") != "sums_up", inputs.get_choice("often") == "only_changes"
    return ScheduleConfig(cron, zone, asks, only_changes, inputs.get_choices("mentions"), current_language.get())


def to_form_values(suite_id: int, channel: str, config: ScheduleConfig) -> FormValues:
    match = re.fullmatch(r"(\d+) (\d+) \* \* (\S+)", config.cron)
    days = next((name for name, field in _DAYS.items() if match and match[3] == field), "cron")
    source, frequency = "asks" if config.asks else "sums_up", "only_changes" if config.only_changes else "every_time"
    choices = {"suite": [str(suite_id)], "source": [source], "days": [days], "often": [frequency]}
    time = match and f"{int(match[2]):02}:{int(match[1]):02}"
    texts = {"channel": channel, "time": time, "cron": config.cron, "zone": config.zone}
    return FormValues({**choices, **texts, "mentions": config.mentions})


def format_next_times(config: ScheduleConfig) -> str:
    times = " · ".join(map(wording.format_local_time, list_upcoming_times(config, 3)))
    return translate("schedule.upcoming", zone=config.zone, times=times)


def render_schedule_form(inputs: FormValues, metadata: FormMetadata, suites: Sequence[Suite]) -> Block:
    def build_select(name: str, label: str, texts: dict[str, str], **flags: bool) -> Block:
        # A menu has at most 100 options, which must include the selected one.
        labels = dict(sorted(texts.items(), key=lambda item: len(texts) > 100 and item[0] != inputs.get_choice(name)))
        menu = ui.build_menu(name, translate("form.choose"), labels, inputs.get_choice(name))
        return ui.build_input(translate(f"form.{label}"), menu, None, **flags)

    channel = inputs.get_text("channel") or ""
    initial, types = not channel.startswith("D") and channel, {"include": ["public", "private"]}
    channels = ui.build_element("conversations_select", "channel", filter=types, initial_conversation=initial)
    if inputs.get_choice("days") == "cron":
        box = ui.build_text_box("cron", inputs.get_text("cron") or "0 9 * * 1-5", limit=200)
        time_input = build_field("form.cron", box, dispatch_action=True)
    else:
        time_picker = ui.build_element("timepicker", "time", initial_time=inputs.get_text("time") or "09:00")
        time_input = build_field("form.time", time_picker, dispatch_action=True)
    try:
        times = format_next_times(parse_schedule_form(FormValues({"cron": "0 9 * * 1-5", **inputs.values})))
    except InputError as error:
        times = f"⚠️ {error}"
    zone = ui.build_text_box("zone", inputs.get_text("zone"), limit=60)
    day_labels = {key: translate(f"form.days.{key}") for key in (*_DAYS, "cron")}
    users = ui.build_element("multi_users_select", "mentions", initial_users=inputs.get_choices("mentions"))
    blocks = [
        build_select("suite", "suite", {str(suite.id): suite.name for suite in suites}),
        build_field("form.channel", channels, optional=True),
        build_select("source", "source", {key: translate(f"form.{key}") for key in ("asks", "sums_up")}),
        build_select("days", "when", day_labels, dispatch_action=True),
        time_input,
        build_field("form.zone", zone, dispatch_action=True),
        ui.build_paragraph(times),
        build_select("often", "often", {key: translate(f"form.{key}") for key in ("every_time", "only_changes")}),
        build_field("form.mentions", users, optional=True),
    ]
    return ui.build_modal("schedule", blocks, metadata)


def render_schedule(schedule: Schedule, owner_name: str) -> SlackMessage:
    state = translate("schedule.is_paused") if schedule.is_paused else format_next_times(schedule.config)
    text, terms = translate("schedule.saved", name=schedule.suite), describe_schedule_config(schedule.config)
    blocks = [ui.build_paragraph(state), ui.build_note(terms), _build_buttons(schedule)]
    return ui.build_user_message(text, schedule.scope.creator, owner_name, blocks)


def render_removed_schedule(suite: str | None, is_moved: bool) -> SlackMessage:
    """Return the replacement for the message of a schedule that was deleted or moved to another channel."""
    if suite is None:
        return ui.build_message(translate("schedule.gone"))
    return ui.build_message(translate("schedule.was_moved" if is_moved else "schedule.was_deleted", name=suite))


def render_owner_notification(
    action: ScheduleAction, suite: str, channel: str, config: ScheduleConfig, user: str, name: str
) -> SlackMessage:
    details = ui.build_rich(ui.build_line(build_channel_link(channel), f"  {describe_schedule_config(config)}"))
    return ui.build_user_message(translate(f"schedule.by_other.{action}", name=suite), user, name, [details])


def render_saved_elsewhere(schedule: Schedule) -> SlackMessage:
    text = translate("schedule.elsewhere", name=schedule.suite, channel=CHANNEL)
    return build_channel_message(schedule.scope.channel, text)


def render_former_channel(former: FormerChannel) -> SlackMessage:
    key = "schedule.share_kept" if former.is_still_shared else "schedule.share_ended"
    return build_channel_message(former.channel, translate(key, name=former.suite, channel=CHANNEL))


def render_schedules(schedules: Sequence[Schedule], start: int = 0) -> SlackMessage:
    if not schedules[start:]:
        return ui.build_message(translate("schedule.none"))
    blocks = []
    for schedule in schedules[start : start + PAGE_SIZE]:
        name, channel = ui.build_bold(f"{schedule.suite}  "), build_channel_link(schedule.scope.channel)
        description = ui.build_text(f"\n{wording.describe_schedule(schedule)}")
        blocks += [ui.build_rich(ui.build_line(name, channel, description)), _build_buttons(schedule)]
    more = ui.build_page_button("more_schedules", schedules, start + PAGE_SIZE)
    return SlackMessage(translate("schedule.title"), blocks + more)


def render_page_containing(schedules: Sequence[Schedule], schedule_id: int) -> SlackMessage:
    """Return the page of the list that has this schedule, or that had it before it was deleted."""
    index = min(sum(schedule.id < schedule_id for schedule in schedules), max(len(schedules) - 1, 0))
    return render_schedules(schedules, index - index % PAGE_SIZE)


def _build_buttons(schedule: Schedule) -> Block:
    names = ("run_schedule", "edit_schedule", "resume_schedule" if schedule.is_paused else "pause_schedule")
    delete = ui.build_button("delete_schedule", schedule.id)
    delete = ui.add_confirmation(delete, translate("schedule.delete_title"), translate("schedule.deletion"))
    return ui.build_actions(*(ui.build_button(name, schedule.id) for name in names), delete)
