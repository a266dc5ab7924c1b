import threading

import pytest

from featurizers.threads import map_in_threads


def test_an_error_cancels_the_items_that_have_not_started():
    started_items, never_set = [], threading.Event()

    def process_item(item):
        started_items.append(item)
        if item == 0:
            raise ValueError(item)
        never_set.wait(0.05)

    with pytest.raises(ValueError, match="0"):
        list(map_in_threads(process_item, range(100), 2))
    assert len(started_items) < 100
