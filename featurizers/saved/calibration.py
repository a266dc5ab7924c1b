"""What a saved classifier keeps from its validation rows: thresholds, and the reference for drift."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from featurizers.errors import InputError
from featurizers.prediction.acceptance import AcceptanceRule
from featurizers.prediction.drift import BatchStatistics, describe_drift
from featurizers.prediction.out_of_distribution import DistributionCheck

_STORED_KEYS = ("acceptance", "class_acceptance", "distribution_check", "drift_reference", "label_separator")


@dataclass(frozen=True)
class Calibration:
    classes: np.ndarray
    entries: dict[str, Any]
    """By `_STORED_KEYS`. An entry that an earlier release did not store is None."""
    _threshold_cache: dict[tuple[float, bool], np.ndarray] = field(default_factory=dict)

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, Any]) -> Calibration:
        """`metadata` is the content of a classifier's metadata file, or its pickled state."""
        return cls(np.array(metadata["classes"], object), {key: metadata.get(key) for key in _STORED_KEYS})

    @property
    def label_separator(self) -> str | None:
        """Joins a text's labels in a cell. None unless a text can have several labels."""
        return self.entries["label_separator"]

    @cached_property
    def check(self) -> DistributionCheck | None:
        return DistributionCheck(**entry) if (entry := self.entries["distribution_check"]) else None

    @cached_property
    def _acceptance_rule(self) -> AcceptanceRule:
        return AcceptanceRule.from_json(self.entries["acceptance"], self.entries["class_acceptance"] or [])

    def find_thresholds(self, min_precision: float | None, per_class: bool) -> np.ndarray | None:
        """Return [classes]: the lowest confidence to accept. Return None without `min_precision`."""
        if min_precision is None:
            if per_class:
                raise InputError("--per-class (per_class) needs --min-precision (min_precision).")
            return None
        if (key := (min_precision, per_class)) not in self._threshold_cache:
            self._threshold_cache[key] = self._acceptance_rule.find_thresholds(*key, len(self.classes))
        return self._threshold_cache[key]

    def describe_guarantee(self, min_precision: float, per_class: bool) -> str:
        unit = "label" if self.label_separator else "text"
        return self._acceptance_rule.describe_guarantee(min_precision, per_class, self.classes, unit)

    def describe_missing_check(self) -> str | None:
        if self.check:
            return None
        return (
            "An earlier embedpool saved this classifier, so it can accept off-topic texts. "
            "A rerun of the `embedpool compare` command that created it adds the out-of-distribution check."
        )

    def describe_drift(self, batch: BatchStatistics) -> str | None:
        reference = self.entries["drift_reference"]
        return describe_drift(BatchStatistics(**reference), batch, self.classes.tolist()) if reference else None
