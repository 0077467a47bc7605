"""Public recordings of real models, kept outside the project."""

import gzip
import json
import os
from pathlib import Path

import pytest


def recording(name):
    if not (folder := os.environ.get("PLANLOOM_RECORDINGS")):
        pytest.skip("PLANLOOM_RECORDINGS does not name the folder of recordings")
    data = (Path(folder) / name).read_bytes()
    text = (gzip.decompress(data) if name.endswith(".gz") else data).decode()
    return [json.loads(line) for line in text.split("\n") if line] if ".jsonl" in name else json.loads(text)
