"""The usual `mcpServers` JSON."""

import os
import re
from collections.abc import Mapping
from typing import Any

from planloom.errors import ConfigError
from planloom.plumbing.files import parse_json, read_text

Source = str | os.PathLike[str] | Mapping[str, Any]

_VARIABLE = re.compile(r"\$\{(?:env:)?([^}]+?)(?::-([^}]*))?\}")
_FORM = '{"mcpServers": {"name": {"command": ..., "args": [...]}, "other": {"url": ...}}}'


def read_servers(source: Source) -> dict[str, dict[str, Any]]:
    """Each server's settings, by its name. VS Code calls the same map `servers`."""
    where = "The MCP settings" if isinstance(source, Mapping) else str(source)
    config = source if isinstance(source, Mapping) else parse_json(read_text(source), source)
    servers = config.get("mcpServers", config.get("servers")) if isinstance(config, Mapping) else None
    if not (isinstance(servers, Mapping) and servers):
        raise ConfigError(f"{where}: there are no servers under mcpServers. The form is {_FORM}.")
    for name, settings in servers.items():
        if not (isinstance(settings, Mapping) and ("command" in settings) != ("url" in settings)):
            raise ConfigError(f"{where}: server {name!r} needs either a command or a url, as in {_FORM}.")
    return {name: dict(settings) for name, settings in servers.items()}


def expanded(value: Any) -> Any:
    """With `${NAME}` and `${NAME:-default}` from the environment, so that secrets stay out of the file."""
    if isinstance(value, dict):
        return {key: expanded(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(expanded, value))
    return _VARIABLE.sub(_from_environment, value) if isinstance(value, str) else value


def _from_environment(variable: re.Match[str]) -> str:
    name, default = variable.groups()
    if (value := os.environ.get(name) or (os.environ.get(name) if default is None else default)) is None:
        raise ConfigError(f"its settings use ${{{name}}}, and the environment has no such variable")
    return value
