"""The monitor's log."""

import json
import logging
from typing import Any

log = logging.getLogger("fourfold.monitor")


def note(event: str, **details: Any) -> None:
    """Log one line of JSON. It is ASCII, so nothing in an event can steer a terminal."""
    log.warning("%s", json.dumps({"event": event, **details}))
