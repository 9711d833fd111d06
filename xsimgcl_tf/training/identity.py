"""What makes two runs the same run."""

import hashlib
import json
from typing import Any

import pydantic

from xsimgcl_tf.data.datasets import Dataset

FORMAT_VERSION = 2


class RunIdentity(pydantic.BaseModel, frozen=True):
    """The content of `run.json`.

    Attributes:
        settings: The resolved settings that apply to the model.
        data: A fingerprint of the data set and the catalogue.
        split: The resolved `--split`, and `--test_start_date`.
        model_code: A fingerprint of the code of a user's model.
        parent: A fingerprint of the model that a warm start began from.
        explicit_settings: The settings that the user gave, from which `settings` was resolved. They are not compared.
        source: The flags that read the data. They are not compared, so the data may move.
        original_format_version: The format in which the run was started.
    """

    settings: dict[str, Any]
    data: str
    split: dict[str, str] = {}
    model_code: str | None = None
    parent: str | None = None
    explicit_settings: dict[str, Any] = {}
    source: dict[str, Any] = {}
    original_format_version: int = FORMAT_VERSION

    def describe_difference(self, other: "RunIdentity") -> str | None:
        """Returns how this run differs from `other`, as in "on other data", or None if they are the same run."""
        if self.data != other.data:
            return "on other data"
        if self.parent != other.parent:
            return "that was warm-started from another model"
        if self.model_code != other.model_code and self.settings["model"] == other.settings["model"]:
            return f"of {self.settings['model']} with other code"
        values, other_values = self.split | self.settings, other.split | other.settings
        changes = [
            f"--{name} is {values.get(name, 'not set')}, not {other_values.get(name, 'unset')}"
            for name in sorted(values | other_values)
            if values.get(name) != other_values.get(name)
        ]
        return f"in which {'; '.join(changes)}" if changes else None

    def get_setting_flags(self) -> dict[str, Any]:
        """Returns explicit settings that resolve to `settings` again. Without `--tune=none`, a recipe would tune."""
        return self.settings | {"tune": self.settings.get("tune", "none")}

    def compute_digest(self) -> str:
        """Returns a SHA-256 of everything that `describe_difference` compares."""
        compared = [self.settings, self.data, self.split, self.model_code, self.parent]
        return hashlib.sha256(json.dumps(compared, sort_keys=True).encode()).hexdigest()


def compute_data_fingerprint(dataset: Dataset) -> str:
    """Returns a SHA-256 of the events of every part of `dataset`, and of its catalogue."""
    parts = (dataset.train, dataset.valid, dataset.test)
    fingerprints = [None if part is None else part.events.compute_fingerprint() for part in parts]
    fingerprints.append(None if dataset.catalog is None else dataset.catalog.compute_fingerprint())
    return hashlib.sha256(json.dumps(fingerprints).encode()).hexdigest()
