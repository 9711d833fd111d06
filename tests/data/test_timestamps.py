import pytest

from xsimgcl_tf.data.timestamps import format_timestamp, parse_timestamp
from xsimgcl_tf.errors import InputError


@pytest.mark.parametrize("text", ["2020-10-13", "20201013", "2020-10-13T02:00+02:00", "1602547200", "1602547200000"])
def test_dates_and_epoch_numbers_parse_to_seconds(text):
    assert parse_timestamp(text) == 1602547200


@pytest.mark.parametrize("text", ["2020-10-13", "2020-10-13 09:30:05", "600", "2.5"])
def test_formatting_inverts_parsing(text):
    assert format_timestamp(parse_timestamp(text)) == text


@pytest.mark.parametrize("text", ["13/10/2020", "2020-02-30", "nan", ""])
def test_other_text_is_refused(text):
    with pytest.raises(InputError, match="Write it as 2024-11-01"):
        parse_timestamp(text)
