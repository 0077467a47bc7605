"""An `mcp.json`, as VS Code, Claude and Cursor write it. It needs the `mcp` extra."""

import io
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import rapidjson
from dotenv.parser import parse_stream
from fastmcp.mcp_config import RemoteMCPServer, StdioMCPServer
from mcp.client.stdio import DEFAULT_INHERITED_ENV_VARS
from pydantic import BaseModel, Field, ValidationError

from planloom.errors import ConfigError
from planloom.plumbing.data import explain
from planloom.plumbing.files import read_text, unique_keys

LARGEST_EVENT = 64 * 2**20  # bytes; the SDK's own limit is less than a screenshot

_FORM = '{"mcpServers": {"name": {"command": ..., "args": [...]}, "other": {"url": ...}}}'
_VARIABLE = re.compile(r"\$\{([^{}]+?)(?::-((?:\$\{[^}]*\}|[^}])*))?\}")
_EDITORS_FOLDERS = (".vscode", ".cursor", ".roo")
_REFUSED = {
    "sandboxEnabled": "Planloom has no sandbox for servers. Run it in a container, or remove the setting",
    "oauth": "Planloom cannot use an editor's sign-in. Put a token in headers instead",
    "headersHelper": "Planloom runs no command for headers. Put them in headers, with ${NAME} for a secret",
    "include_tags": "Planloom does not filter by tag. Name the tools in includeTools instead",
    "exclude_tags": "Planloom does not filter by tag. Name the tools in excludeTools instead",
}
# The rules under `sandbox` apply only with `sandboxEnabled`.
_LABELS = ("type", "transport", "description", "icon", "gallery", "version", "sandbox")
_FOR_COMMANDS = ("command", "args", "env", "envFile", "cwd")
_FOR_URLS = ("url", "headers", "auth", "sse_read_timeout", "max_sse_event_size")


class Selection(BaseModel):
    """Whether a server is on, and which of its tools, under each editor's name for it."""

    disabled: bool | None = False
    enabled: bool | None = True
    tools: list[str] = ["*"]
    include: list[str] = Field(["*"], alias="includeTools")
    exclude: list[str] = Field([], alias="excludeTools")
    disabled_tools: list[str] = Field([], alias="disabledTools")

    def offers(self, tool: str) -> bool:
        is_listed = all(tool in names or "*" in names for names in (self.tools, self.include))
        return is_listed and tool not in (*self.exclude, *self.disabled_tools)


class Config:
    def __init__(self, source: str | os.PathLike[str] | Mapping[str, Any], inputs: Mapping[str, str]) -> None:
        self._where = "The MCP settings" if isinstance(source, Mapping) else str(source)
        config = source if isinstance(source, Mapping) else _read_jsonc(source)
        config = config.get("mcp", config) if isinstance(config, Mapping) else None  # as in settings.json
        servers = config.get("mcpServers", config.get("servers")) if isinstance(config, Mapping) else None
        if not (config and isinstance(servers, Mapping) and servers):
            raise ConfigError(f"{self._where}: there are no servers under mcpServers. The form is {_FORM}.")
        if not isinstance(inputs, Mapping):
            raise ConfigError("inputs= takes a dict, from each input's id to its value.")
        self.servers: Mapping[str, Mapping[str, Any]] = servers
        selections = {name: self._selection(name, settings) for name, settings in servers.items()}
        self.enabled = {name: selection for name, selection in selections.items() if selection}
        self._workspace, self._is_editors = _workspace(source)
        self._is_vs_codes = "mcpServers" not in config
        declared = config["inputs"] if isinstance(config.get("inputs"), list) else []
        self._inputs = {i.get("id"): i.get("default") for i in declared if isinstance(i, dict)} | dict(inputs)

    def unused(self, name: str) -> list[str]:
        """The server's settings that have no effect here."""
        settings = self.servers[name]
        selecting = (field.alias or key for key, field in Selection.model_fields.items())
        known = {*_LABELS, *_REFUSED, *selecting, *(_FOR_URLS if "url" in settings else _FOR_COMMANDS)}
        return [key for key, value in settings.items() if value and key not in known]

    def resolve(self, name: str) -> StdioMCPServer | RemoteMCPServer:
        """Read again for each connection, so that a secret may change."""
        settings = self.servers[name]
        for key, fix in _REFUSED.items():
            if settings.get(key):
                raise ConfigError(f"it has {key}, but {fix}")
        used = (*_FOR_URLS, *_FOR_COMMANDS, "type", "transport")
        given = self._expanded({key: settings[key] for key in used if key in settings})
        try:
            return _remote(given) if "url" in given else self._local(given)
        except ValidationError as error:
            raise ConfigError(f"its settings are wrong ({explain(error)})") from None

    def _selection(self, name: str, settings: object) -> Selection | None:
        try:
            selection = Selection.model_validate(settings if isinstance(settings, Mapping) else {})
        except ValidationError as error:
            raise ConfigError(
                f"{self._where}: server {name!r} has a wrong setting ({explain(error)})."
            ) from None
        if selection.disabled or selection.enabled is False:
            return None
        if not (isinstance(settings, Mapping) and ("command" in settings) != ("url" in settings)):
            raise ConfigError(
                f"{self._where}: server {name!r} needs either a command or a url, as in {_FORM}."
            )
        return selection

    def _local(self, given: dict[str, Any]) -> StdioMCPServer:
        if given.get("type") == "local":  # Copilot's word
            given["type"] = "stdio"
        server = StdioMCPServer(**given, keep_alive=False)
        base = self._workspace if self._is_editors else Path.cwd()
        server.command, server.cwd = _with_home(server.command), str(base / _with_home(server.cwd or ""))
        if self._is_vs_codes:
            server.args = list(map(_with_home, server.args))
        file = given.get("envFile")
        env = (_read_env(self._workspace / _with_home(str(file))) if file else {}) | server.env
        # A null takes a variable away. Those that the SDK always passes on can only be emptied.
        server.env = {
            key: _as_variable(value)
            for key, value in env.items()
            if value is not None or key in DEFAULT_INHERITED_ENV_VARS
        }
        return server

    def _expanded(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: self._expanded(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self._expanded, value))
        return _VARIABLE.sub(self._value_of, value) if isinstance(value, str) else value

    def _value_of(self, variable: re.Match[str]) -> str:
        name, default = variable.groups()
        if name.startswith("input:"):
            key = name.removeprefix("input:")
            value = self._inputs.get(key)
            fix = f"which nobody is asked for here. Pass inputs={{{key!r}: ...}}"
        elif ":" in name.removeprefix("env:") or name in ("file", "relativeFile", "fileDirname", "execPath"):
            value = str(self._workspace) if name == f"workspaceFolder:{self._workspace.name}" else None
            fix = "which only an editor knows. Write its value instead"
        else:
            value = self._predefined().get(name, os.environ.get(name.removeprefix("env:")))
            fix = "and the environment has no such variable"
        if not value and default is not None:
            return _VARIABLE.sub(self._value_of, default)
        if value is None:
            raise ConfigError(f"its settings use {variable[0]}, {fix}")
        return _as_variable(value)

    def _predefined(self) -> dict[str, str]:
        return {
            **dict.fromkeys(("workspaceFolder", "workspaceRoot", "cwd"), str(self._workspace)),
            **dict.fromkeys(("pathSeparator", "/"), os.sep),
            "workspaceFolderBasename": self._workspace.name,
            "userHome": _with_home("~"),
        }


def _workspace(source: str | os.PathLike[str] | Mapping[str, Any]) -> tuple[Path, bool]:
    """The project's folder, and whether the file is in an editor's folder there."""
    if isinstance(source, Mapping):
        return Path.cwd(), False
    folder = Path(os.path.normpath(Path(source).expanduser().absolute())).parent
    is_editors = folder.name in _EDITORS_FOLDERS
    root = folder.parent if is_editors else folder
    # A user's own file serves whichever project is open, and must not hand a server the whole home folder.
    is_users = str(root) == _with_home("~") or "User" in folder.parts[-3:]
    return Path.cwd() if is_users else root, is_editors


def _remote(given: dict[str, Any]) -> RemoteMCPServer:
    server = RemoteMCPServer.model_validate({"max_sse_event_size": LARGEST_EVENT} | given)
    if not server.url.startswith(("http://", "https://")):
        raise ConfigError("its url must start with http:// or https://, as Planloom speaks no other kind")
    if given.get("envFile"):
        raise ConfigError("envFile is for a server with a command. Set those variables in the environment")
    return server


def _with_home(path: str) -> str:
    return str(Path.home()) + path[1:] if path == "~" or path.startswith(("~/", "~\\")) else path


def _as_variable(value: object) -> str:
    return "" if value is None else json.dumps(value) if isinstance(value, bool) else str(value)


def _read_env(path: Path) -> dict[str, str]:
    try:
        lines = list(parse_stream(io.StringIO(read_text(path))))
    except ConfigError as error:
        raise ConfigError(f"its envFile cannot be used. {str(error).removesuffix('.')}") from None
    for line in lines:
        if line.error:
            text = line.original.string
            number = line.original.line + text.removesuffix(text.lstrip()).count("\n")
            raise ConfigError(f"{path}, line {number}, is not NAME=value. Mend it, and close any quotes")
    return {line.key: line.value for line in lines if line.key and line.value is not None}


def _read_jsonc(path: str | os.PathLike[str]) -> object:
    """JSON with comments and trailing commas. A repeated key is refused, since only the last would count."""
    text = read_text(path)

    class Decoder(rapidjson.Decoder):
        def start_object(self) -> list[tuple[str, object]]:
            return []

        def end_object(self, pairs: list[tuple[str, object]]) -> dict[str, object]:
            return unique_keys(text, path, 1, pairs)

    try:
        return Decoder(parse_mode=rapidjson.PM_COMMENTS | rapidjson.PM_TRAILING_COMMAS)(text)
    except rapidjson.JSONDecodeError as error:
        place, _, cause = str(error).partition(": ")
        line = 1 + text.encode().count(b"\n", 0, int(place.split()[-1]))
        raise ConfigError(
            f"{path}, line {line}: this is not JSON ({cause.rstrip('.')}). "
            "JSON takes straight double quotes, and a backslash is written twice."
        ) from None
