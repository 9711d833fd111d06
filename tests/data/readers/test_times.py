import datetime

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from xsimgcl_tf.data.interactions import Interactions
from xsimgcl_tf.errors import InputError

DAY = 86400
OCTOBER_13 = 1602547200


def build_table(*values):
    return "user;item;date\n" + "".join(f"{row};{row};{value}\n" for row, value in enumerate(values, 1))


@pytest.fixture
def read_timestamps(read_content):
    return lambda *values, **options: read_content(build_table(*values), **options).events.timestamps.tolist()


@pytest.mark.parametrize(
    "values",
    [
        ["1602547200", "1.6025472e9"],
        ["1602547200000"],
        ["1602547200", "1602547200000", "1602547200000000"],
        ["1602547200000000000"],
        ["20201013"],
        ["44117"],
        ["20201013000000"],
        ["2020-10-13", "2020/10/13 00:00:00", "2020-10-13T00:00:00.000Z", "2020-10-12T19:00:00-05:00", "2020.10.13"],
        ["2020-10-13 01:00:00 BST", "2020-10-12 20:00 EDT", "2020-10-13 02:00 CEST", "2020-10-13 00:00:00 UTC"],
        ["2020-10-12 18:00 CST", "2020-10-12 19:00 CDT"],
        ["2020-10-13 02:00 Europe/Paris", "2020-10-12 20:00 EDT", "2020-10-13 05:30:00 GMT+0530"],
        ["13/10/2020", "13.10.2020 0:00", "13-10-2020 00:00:00"],
        ["10/13/2020 12:00 AM", "10/13/2020", "10 13, 2020"],
        ["13 Oct 2020", "October 13, 2020", "Tue, 13 Oct 2020 00:00:00 GMT", "Tue Oct 13 00:00:00 +0000 2020"],
        ["10/13/20"],
    ],
    ids=lambda values: values[0],
)
def test_common_formats_become_seconds(read_timestamps, values):
    assert read_timestamps(*values) == [OCTOBER_13] * len(values)


@settings(phases=[Phase.generate])
@given(
    st.lists(st.datetimes(datetime.datetime(1990, 1, 1), datetime.datetime(2040, 1, 1)), min_size=1, max_size=4),
    st.sampled_from(["%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p", "%d.%m.%y %H:%M", "%y-%m-%d %H:%M", "%d-%b-%y %H:%M"]),
)
def test_dates_are_read_correctly_or_refused(moments, pattern):
    ids = list(range(len(moments)))
    try:
        events = Interactions.from_arrays(ids, ids, times=[moment.strftime(pattern) for moment in moments]).events
    except InputError as error:
        assert f"--time_format='{pattern}'" in str(error)
    else:
        assert events.timestamps.tolist() == [
            moment.replace(tzinfo=datetime.UTC).timestamp() // 60 * 60 for moment in moments
        ]


def test_one_late_row_decides_the_date_order(read_timestamps):
    assert read_timestamps(*["01/10/2020"] * 5000, "13/10/2020")[0] == OCTOBER_13 - 12 * DAY


def test_two_digit_year_is_last_if_years_would_outnumber_days(read_timestamps):
    assert read_timestamps("13/10/20", "14/10/20") == [OCTOBER_13, OCTOBER_13 + DAY]


def test_ambiguous_order_raises_a_question(read_content, read_timestamps):
    with pytest.raises(InputError, match="--time_format='%d/%m/%Y' or --time_format='%m/%d/%Y'"):
        read_timestamps("01/10/2020", "02/10/2020")
    assert read_timestamps("01/10/2020", time_format="%d/%m/%Y") == [OCTOBER_13 - 12 * DAY]
    for options in ({"split": "random"}, {"time_column": "none"}):
        assert read_content(build_table("01/10/2020"), **options).events.timestamps is None


def test_unambiguous_first_row_does_not_decide_the_order_of_later_rows(read_timestamps):
    with pytest.raises(InputError, match="fit several orders"):
        read_timestamps("2020-01-02", "03/04/2020")


def test_date_order_is_inferred_from_all_files(write_file, tmp_path):
    write_file(build_table("01/10/2020"), "a.csv")
    write_file(build_table("13/10/2020"), "b.csv")
    assert Interactions.from_file(tmp_path).events.timestamps.tolist() == [OCTOBER_13 - 12 * DAY, OCTOBER_13]


@pytest.mark.parametrize("time_format", [None, "%Y-%m-%d %H:%M %Z"])
def test_zone_abbreviation_is_never_misread(read_timestamps, time_format):
    assert read_timestamps("2020-10-13 01:00 BST", time_format=time_format) == [OCTOBER_13]
    with pytest.raises(InputError, match=r"time zone IST|does not fit --time_format"):
        read_timestamps("2020-10-13 01:00 IST", time_format=time_format)


@pytest.mark.parametrize(
    "values", [("2020-01-01", "44000"), ("5", "2020-01-01"), ("13/01/2020", "01/13/2020"), ("2020-01-01", "2020-02-30")]
)
def test_unreadable_time_is_named(read_timestamps, values):
    with pytest.raises(InputError, match=f"'{values[1]}' in data row 2 .*--time_column=none"):
        read_timestamps(*values)


def test_invalid_compact_date_does_not_turn_the_column_into_ordinals(read_timestamps):
    with pytest.raises(InputError, match="'20200931' in data row 2"):
        read_timestamps("20200930", "20200931", "20201001")


def test_compact_date_with_the_year_last_requires_time_format(read_timestamps):
    with pytest.raises(InputError, match="--time_format"):
        read_timestamps("13102020", "01112020")
    assert read_timestamps("13102020", time_format="%d%m%Y") == [OCTOBER_13]


@pytest.mark.parametrize("date", ["2020-10-13", "20201013", "44117"])
def test_placeholder_is_a_missing_time(read_timestamps, caplog, date):
    assert read_timestamps("unknown", "0", "########", "0001-01-01 00:00:00", *[date] * 4) == [OCTOBER_13] * 8
    assert "4 rows have no time" in caplog.text


def test_ordinals_and_fractions_are_unchanged(read_timestamps):
    assert read_timestamps("0", "0") == [0, 0]
    assert read_timestamps("0", "2") == [0, 2]
    assert read_timestamps("3", "1", "2,5") == [3, 1, 2.5]


def test_events_without_a_time_are_the_oldest_unless_the_split_is_requested(read_timestamps):
    assert read_timestamps("7", "", "5", "NULL", "6") == [7, 5, 5, 5, 6]
    with pytest.raises(InputError, match=r"1 rows have no time .* data row 2"):
        read_timestamps("7", "", "5", split="time")


@pytest.mark.parametrize("value", ["morning", "12:30"])
def test_column_without_dates_is_ignored_unless_requested(read_content, value):
    assert read_content(build_table(value)).events.timestamps is None
    with pytest.raises(InputError, match="neither dates nor numbers"):
        read_content(build_table(value), time_column="date")


def test_separate_date_and_time_columns_are_combined(read_content):
    events = read_content("user,item,Time,Date\n1,1,01:00:00,13/10/2020\n1,2,,14/10/2020\n").events
    assert events.timestamps.tolist() == [OCTOBER_13 + 3600, OCTOBER_13 + DAY]


@pytest.mark.parametrize("pattern", ["%d.%m.%Y", "%Q"])
def test_wrong_time_format_is_named(read_timestamps, pattern):
    with pytest.raises(InputError, match="--time_format"):
        read_timestamps("02/01/1970", time_format=pattern)
