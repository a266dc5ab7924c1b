from datetime import UTC, date, datetime

import numpy as np
import pyarrow as pa
import pytest

from featurizers import InputError
from jobs.inputs.dates import parse_dates

DAY, MOMENT = "2024-03-25T00:00", "2024-03-25T14:30"
STRINGS = {
    DAY: "2024-03-25|20240325|2024/3/25|3/25/2024|25.03.2024|25/3/24|25-Mar-24|25MAR2024|March 25th, 2024|"
    "Monday, 25 March 2024|45376|3/25/24 12:00 AM",
    MOMENT: "2024-03-25T14:30:00Z|2024-03-25 16:30:00.000+02:00|2024-03-25 14:30:00 UTC|2024/03/25 3:30:00 PM GMT+1|"
    "Mon, 25 Mar 2024 09:30:00 -0500|Mon Mar 25 14:30:00 +0000 2024|Mar 25, 2024 at 2:30 p.m.|25/Mar/2024 14:30|"
    "Mon Mar 25 2024 15:30:00 GMT+0100 (Central European Standard Time)|1711377000|1711377000000|1711377000.0",
}
TYPED = [(date(2024, 3, 25), DAY), (datetime(2024, 3, 25, 14, 30, tzinfo=UTC), MOMENT), (1711377000 * 10**9, MOMENT)]


@pytest.mark.parametrize(("value", "expected"), [(x, key) for key in STRINGS for x in STRINGS[key].split("|")] + TYPED)
def test_an_unambiguous_date_has_one_value(value, expected):
    dates, missing = parse_dates(pa.array([value, None]))
    assert set(dates[~np.isnat(dates)]) == {np.datetime64(expected, "us")}
    assert np.isnat(missing).all()


def test_an_ambiguous_date_has_both_orders_unless_a_format_is_given():
    values = pa.array(["01/02/2024"])
    assert parse_dates(values)[0].tolist() == [datetime(2024, 1, 2), datetime(2024, 2, 1)]
    assert parse_dates(values, "%d/%m/%Y")[0].tolist() == [datetime(2024, 2, 1)] * 2


def test_placeholders_and_other_values_are_not_dates():
    values = ["", "n/a", "now", "0", "0000-00-00", "0001-01-01", "9999-12-31", "31/31/2024", "12:30", "1e999"]
    assert np.isnat(parse_dates(pa.array(values))).all()


@pytest.mark.parametrize("date_format", ["%Q", "%Y %Y"])
def test_an_invalid_format_names_the_option(date_format):
    with pytest.raises(InputError, match="--date-format"):
        parse_dates(pa.array(["01/02/2024"]), date_format)
