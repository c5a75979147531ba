"""Fingerprints: short hashes that name an artifact after everything that it was made from."""

import hashlib
from typing import Any

import orjson


def fingerprint(*inputs: Any) -> str:
    return hashlib.sha256(orjson.dumps(inputs, default=str, option=orjson.OPT_SORT_KEYS)).hexdigest()[:20]
