"""The run record: how a result was made. Its keys are part of the file format."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self, TypedDict, cast

import numpy as np

RECORD_NAME = "fastdenoise"  # the key or attribute under which a file stores the record
_FINGERPRINT_KEY, _SERIES_KEY, _INSTRUMENT_KEY = "fingerprint", "series", "instrument"


class ModelRecord(TypedDict):
    """The stored keys that describe one model, as `Model.record` returns them."""

    version: str
    method: str
    settings: dict[str, float]
    effort: str
    strength: float
    neighbours: int | str
    along: str | None
    seed: int
    noise_given: bool
    noise: list[dict[str, object]]


@dataclass(frozen=True)
class RunRecord:
    """What a result stores about the run that made it.

    Parameters
    ----------
    fingerprint : str
        The hash of the inputs and settings.
    model_records : tuple of ModelRecord
        One for each denoised series.
    instrument_headers : mapping
        Decoded vendor headers that the output format cannot store natively.
    """

    fingerprint: str
    model_records: tuple[ModelRecord, ...]
    instrument_headers: Mapping[str, object] = field(default_factory=dict)

    def to_dict(self) -> dict[str, object]:
        """Return the stored form. The first model's keys are at the top level: most files have one series."""
        stored: dict[str, object] = {**self.model_records[0], _FINGERPRINT_KEY: self.fingerprint}
        if len(self.model_records) > 1:
            stored[_SERIES_KEY] = list(self.model_records)
        if self.instrument_headers:
            stored[_INSTRUMENT_KEY] = self.instrument_headers
        return stored

    @classmethod
    def from_json(cls, text: str | None) -> Self | None:
        """Return the record whose `to_dict`, as JSON, is `text`, or None if it is not one."""
        try:
            stored = json.loads(text or "")
        except ValueError:
            return None
        return cls.from_dict(stored) if isinstance(stored, dict) else None

    @classmethod
    def from_dict(cls, stored: Mapping[str, object]) -> Self:
        """Return the record whose `to_dict` is `stored`."""
        run_keys = (_FINGERPRINT_KEY, _SERIES_KEY, _INSTRUMENT_KEY)
        first_record = {key: value for key, value in stored.items() if key not in run_keys}
        return cls(
            fingerprint=str(stored.get(_FINGERPRINT_KEY, "")),
            model_records=tuple(cast(list[ModelRecord], stored.get(_SERIES_KEY, [first_record]))),
            instrument_headers=cast(Mapping[str, object], stored.get(_INSTRUMENT_KEY, {})),
        )


def encode_json(value: object) -> str:
    """Encode `value` as one line of ASCII JSON. NumPy values become lists, and other objects strings."""

    def convert_value(item: object) -> object:
        if isinstance(item, np.ndarray | np.generic):
            return item.tolist()
        return item.decode("latin-1") if isinstance(item, bytes) else str(item)

    return json.dumps(value, default=convert_value, skipkeys=True)
