"""Fingerprints of data and code. Saved learners and claims hold them, so they must not change."""

import hashlib

import numpy as np


def digest(*parts: bytes | np.ndarray) -> str:
    fingerprint = hashlib.sha256()
    for part in parts:
        fingerprint.update(part if isinstance(part, bytes) else np.ascontiguousarray(part).data)
    return fingerprint.hexdigest()[:16]
