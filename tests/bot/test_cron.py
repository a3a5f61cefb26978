from datetime import datetime

import pytest

from bot.operations.suites.cron import compute_next_fire_times
from tests.support.messages import raises_error


def format_next_times(text, after, count, zone="America/New_York", time_format="%a %m-%d %H:%M"):
    return [
        f"{time:{time_format}}" for time in compute_next_fire_times(text, zone, datetime.fromisoformat(after), count)
    ]


@pytest.mark.parametrize(
    ("text", "days"),
    [
        ("0 9 * * 1-5", "Mon Tue Wed Thu Fri Mon"),
        ("0 9 * * 0", "Sun Sun"),
        ("0 9 * * 7", "Sun Sun"),
        ("0 9 * * SUN-thu", "Sun Mon Tue Wed Thu Sun"),
        ("0 9 * * fri-sun", "Sat Sun Fri"),
        ("0 9 * * */2", "Sat Sun Tue Thu Sat"),
        ("@weekly", "Sun Sun"),
        ("０　９　＊　＊　６", "Sat Sat"),
    ],
)
def test_weekdays_follow_crontab_syntax(text, days):
    assert format_next_times(text, "2027-01-02T00:00-05:00", len(days.split()), time_format="%a") == days.split()


def test_day_and_weekday_are_ored_unless_one_has_a_wildcard():
    assert format_next_times("0 9 13 * fri", "2027-01-07T00:00Z", 3, time_format="%d") == ["08", "13", "15"]
    assert format_next_times("0 9 */2 * fri", "2027-01-07T00:00Z", 2, time_format="%d") == ["15", "29"]


def test_a_time_repeated_by_dst_fires_once():
    assert format_next_times("30 1 * * *", "2027-11-06T12:00Z", 2) == ["Sun 11-07 01:30", "Mon 11-08 01:30"]


def test_a_time_skipped_by_dst_still_fires():
    assert format_next_times("30 2 * * *", "2027-03-13T12:00Z", 2) == ["Sun 03-14 03:30", "Mon 03-15 02:30"]


@pytest.mark.slow
@pytest.mark.parametrize("zone", ["America/New_York", "Europe/Berlin", "America/Santiago", "Australia/Lord_Howe"])
@pytest.mark.parametrize("text", ["0 0 * * *", "30 0 * * *", "30 2 * * *"])
def test_a_daily_schedule_has_every_day_of_the_year_once(zone, text):
    fire_times = compute_next_fire_times(text, zone, datetime.fromisoformat("2027-01-01T00:00Z"), 365)
    assert [time.toordinal() - fire_times[0].toordinal() for time in fire_times] == list(range(365))


@pytest.mark.parametrize("after", ["2027-11-07T03:30Z", "2027-03-14T04:30Z"])
def test_an_hourly_schedule_keeps_its_interval_across_dst_transitions(after):
    fire_times = compute_next_fire_times("@hourly", "America/New_York", datetime.fromisoformat(after), 6)
    assert [time.timestamp() - fire_times[0].timestamp() for time in fire_times] == [3600 * hour for hour in range(6)]


@pytest.mark.parametrize(
    ("text", "code", "parameters"),
    [
        ("0 9 30 2 *", "schedule.never", {}),
        ("9:00", "schedule.bad_cron", {}),
        ("60 9 * * *", "schedule.bad_field", {"least": 0, "most": 59}),
        ("0 9 * * funday", "schedule.bad_field", {"least": 0, "most": 7}),
        ("*/0 * * * *", "schedule.bad_field", {"least": 0, "most": 59}),
    ],
)
def test_an_invalid_cron_expression_is_rejected(text, code, parameters):
    with raises_error(code, **parameters):
        format_next_times(text, "2027-01-01T00:00Z", 1)
