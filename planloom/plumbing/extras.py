"""Importing what only an extra installs."""

import importlib
from typing import Any

from planloom.errors import ConfigError


def needing(extra: str, module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ConfigError(
            f'This needs Planloom\'s `{extra}` extra ({error}). Install ".[{extra}]".'
        ) from None
