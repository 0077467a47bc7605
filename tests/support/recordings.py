"""Public recordings of real models, kept outside the project."""

import json
import os
from pathlib import Path

import pytest


def recording(name):
    if not (folder := os.environ.get("PLANLOOM_RECORDINGS")):
        pytest.skip("PLANLOOM_RECORDINGS does not name the folder of recordings")
    text = (Path(folder) / name).read_text()
    return (
        [json.loads(line) for line in text.split("\n") if line]
        if name.endswith(".jsonl")
        else json.loads(text)
    )
