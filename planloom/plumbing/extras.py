"""Importing what only an extra installs."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from planloom.errors import ConfigError


class MissingExtraError(ConfigError, ImportError):
    pass


def how_to_install(extra: str) -> str:
    return f'pip install "PATH/TO/planloom[{extra}]", with the path of the clone or the wheel'


@contextmanager
def from_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"This needs the `{extra}` extra ({error}): {how_to_install(extra)}."
        ) from None


def needing(extra: str, module: str) -> Any:
    with from_extra(extra):
        return importlib.import_module(module)
