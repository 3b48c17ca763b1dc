"""Fingerprints of data and code. Saved learners and claims hold them, so they must not change."""

import hashlib
from typing import Any


def digest(*parts: Any) -> str:
    """Of bytes or contiguous arrays."""
    fingerprint = hashlib.sha256()
    for part in parts:
        fingerprint.update(part)
    return fingerprint.hexdigest()[:16]
