"""Any iterable as a provider of rows."""

import itertools
import json
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from shoal._native import Extent

# Enough to repay a switch of threads and a state_dict(), and few enough not to keep a finished step waiting.
CHUNK_ROWS = 32


class Rows:
    """Calls the source's set_epoch, state_dict and load_state_dict, where it has them."""

    def __init__(self, source: Any) -> None:
        self.extent = _extent_of(source)
        self._given = self._source = source
        self._rows: Iterator[object] = iter(())
        self._restored = ""
        self._state_before_restoring = ""

    def start(self, epoch: int, state: str) -> None:
        datasets = sys.modules.get("datasets")
        if datasets and isinstance(self._given, datasets.IterableDataset):
            # It would begin every later pass over the epoch at a state that was once loaded, and so would
            # its copy.copy(), which shares its attributes.
            self._source = object.__new__(type(self._given))
            vars(self._source).update(vars(self._given))
        elif state:
            self._state_before_restoring = self._state()
        elif self._state_before_restoring:
            self._source.load_state_dict(json.loads(self._state_before_restoring))
            self._state_before_restoring = ""
        if hasattr(self._source, "set_epoch"):
            self._source.set_epoch(epoch)
        if state and hasattr(self._source, "load_state_dict"):
            self._source.load_state_dict(json.loads(state))
        self._restored = state
        self._rows = iter(self._source)

    def read(self) -> tuple[list[str], str]:
        state, self._restored = self._restored or self._state(), ""
        return [_row_json(row) for row in itertools.islice(self._rows, CHUNK_ROWS)], state

    def _state(self) -> str:
        """Empty unless JSON holds it exactly: a checkpoint has no pickles."""
        if not (hasattr(self._source, "state_dict") and hasattr(self._source, "load_state_dict")):
            return ""
        state = self._source.state_dict()
        try:
            text = json.dumps(state)
        except (TypeError, ValueError):
            return ""
        return text if json.loads(text) == state else ""


def _extent_of(source: Any) -> Extent:
    if isinstance(source, Iterator):
        return Extent.once
    try:
        len(source)
    except TypeError:
        return Extent.unknown
    return Extent.finite


def _row_json(row: object) -> str:
    if isinstance(row, str):
        row = {"text": row}
    elif isinstance(row, Mapping):
        row = dict(row)
    # Images, dates and the like may be in columns that training does not read.
    return json.dumps(row, default=lambda value: value.tolist() if hasattr(value, "tolist") else None)
