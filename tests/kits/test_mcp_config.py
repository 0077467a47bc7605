import json
import os
import sys
from pathlib import Path

import pytest

from planloom.errors import ConfigError
from planloom.kits import mcp_tools
from planloom.kits.mcp_config import Config
from tests.kits.test_mcp import SERVER, told

VS_CODES = """{
  // Shared by the team.
  "inputs": [
    {"type": "promptString", "id": "api-key", "password": true},
    {"type": "pickString", "id": "region", "options": ["eu", "us"], "default": "eu"},
  ],
  "servers": {
    "shop": {
      "type": "stdio",
      "command": "${env:PYTHON}", /* any will do */
      "args": ["${env:SHOP}", "-", "${workspaceFolder}${/}data", "${userHome}", "~/x", "http://a//b",],
      "envFile": "${workspaceFolder}/.env",
      "env": {"KEY": "${input:api-key}", "REGION": "${input:region}", "PORT": 80, "DROPPED": null,
              "MODE": "live", "PROJECT": "${workspaceFolderBasename}"},
      "sandboxEnabled": false,
    },
  },
} // the end"""


def saved(path, text):
    path.parent.mkdir(exist_ok=True, parents=True)
    path.write_text(text if isinstance(text, str) else json.dumps(text))
    return path


def resolved(settings, file=None):
    config = {"mcpServers": {"a": settings}}
    return Config(saved(file, config) if file else config, {}).resolve("a")


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_server_starts_as_vs_code_would_start_it(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHON", sys.executable)
    monkeypatch.setenv("SHOP", SERVER)
    saved(tmp_path / ".env", "# Secrets\nexport TOKEN='a b#c'\nMODE=test\nDROPPED=1\nRAW=${HOME}\n")

    with mcp_tools(saved(tmp_path / ".vscode/mcp.json", VS_CODES), inputs={"api-key": "${HOME}"}) as tools:
        seen = json.loads(told(tools, "shop_surroundings").text)

    assert seen["cwd"] == str(tmp_path)
    assert seen["args"] == [str(tmp_path / "data"), str(Path.home()), str(Path.home() / "x"), "http://a//b"]
    assert (
        seen["env"].items()
        >= {
            "TOKEN": "a b#c",
            "RAW": "${HOME}",
            "KEY": "${HOME}",
            "REGION": "eu",
            "PORT": "80",
            "MODE": "live",
            "PROJECT": tmp_path.name,
        }.items()
    )
    assert not {"DROPPED", "SHOP"} & seen["env"].keys()


@pytest.mark.parametrize(
    ("file", "workspace", "cwd"),
    [
        ("app/.vscode/mcp.json", "app", "app/sub"),
        ("app/.cursor/mcp.json", "app", "app/sub"),
        ("app/.mcp.json", "app", "here/sub"),
        ("home/.cursor/mcp.json", "here", "here/sub"),
        ("home/.config/Code/User/mcp.json", "here", "here/sub"),
    ],
)
def test_the_workspace_is_the_project_and_never_the_home_folder(file, workspace, cwd, tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))

    server = resolved({"command": "x", "args": ["${workspaceFolder}"], "cwd": "sub"}, tmp_path / file)

    assert (server.args, server.cwd) == ([str(tmp_path / workspace)], str(tmp_path / cwd))


def test_a_default_stands_for_a_variable_that_is_unset_or_empty(monkeypatch):
    monkeypatch.setattr(os, "environ", {"SET": "1", "EMPTY": ""})
    args = ["${SET:-d}", "${EMPTY:-d}", "${EMPTY}", "${NO:-}", "${NO:-http://a:1}", "${NO:-${SET}/x}", "$SET"]

    assert resolved({"command": "x", "args": args}).args == ["1", "d", "", "", "http://a:1", "1/x", "$SET"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sandboxEnabled": True}, "sandboxEnabled.*no sandbox.*container"),
        ({"env": {"KEY": "${input:key}"}}, r"\$\{input:key\}.*Pass inputs=\{'key'"),
        ({"env": {"KEY": "${env:NO_SUCH_KEY}"}}, "NO_SUCH_KEY.*no such variable"),
        ({"env": {"KEY": "${config:python.path}"}}, "only an editor knows"),
        ({"env": {"KEY": "${workspaceFolder:other}"}}, "only an editor knows"),
        ({"envFile": "missing.env"}, "envFile.*missing.env"),
        ({"envFile": "bad.env"}, "bad.env, line 3, is not NAME=value"),
        ({"disabled": "maybe"}, "disabled: Input should be a valid boolean"),
    ],
)
def test_what_cannot_be_honoured_is_refused_and_nothing_runs(settings, message, tmp_path):
    saved(tmp_path / "bad.env", 'A=1\n\nB="s3cret\n')
    server = {"command": "touch", "args": [str(tmp_path / "ran")]} | settings

    with pytest.raises(ConfigError, match=message) as refusal:
        mcp_tools(saved(tmp_path / ".vscode/mcp.json", {"servers": {"a": server}}))

    assert "s3cret" not in str(refusal.value)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"oauth": {"clientId": "x"}}, "oauth.*token in headers"),
        ({"headersHelper": "x"}, "headersHelper.*Put them in headers"),
        ({"envFile": ".env"}, "envFile is for a server with a command"),
        ({"url": "unix:///no/such.sock"}, "must start with http"),
    ],
)
def test_so_is_what_a_remote_server_cannot_have(settings, message):
    with pytest.raises(ConfigError, match=message):
        resolved({"url": "http://127.0.0.1/mcp"} | settings)


def test_servers_and_tools_that_are_switched_off_stay_off_and_an_idle_setting_is_named():
    shop = {"command": sys.executable, "args": [SERVER], "tools": ["count", "pay"], "disabledTools": ["pay"]}
    servers = {
        "shop": shop | {"type": "local", "autoApprove": ["count"], "timeout": 60, "alwaysAllow": []},
        "off": {"disabled": True},
        "also": {"command": "no-such-program", "enabled": False, "sandboxEnabled": True},
    }

    with pytest.warns(UserWarning, match="no effect here: autoApprove, timeout. .*policy="):
        tools = mcp_tools({"mcp": {"servers": servers}})

    with tools:
        assert [each.name for each in tools] == ["shop_count"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("key", ["mcpServers", "servers"])
def test_the_file_reads_as_editors_save_it(encoding, key, tmp_path):
    servers = {"café": {"command": "x"}}
    text = json.dumps({key: servers}, indent=2, ensure_ascii=False)
    (file := tmp_path / "mcp.json").write_text(text, encoding, newline="\r\n")

    assert Config(file, {}).servers == servers


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"mcpServers": { // é\n"a": {"command": "C:\\Users"}}}', "line 2: this is not JSON.*backslash"),
        ('{"mcpServers": {"a": {"url": "x"},\n"a": {"url": "y"}}}', "line 2: 'a' is given twice"),
        ('{"mcpServers": {"a": {"cmd": "x"}}}', "'a' needs either a command or a url"),
        ("[]", "no servers under mcpServers"),
        ("", "line 1: this is not JSON"),
    ],
)
def test_a_file_that_cannot_work_is_refused_with_the_place(text, message, tmp_path):
    with pytest.raises(ConfigError, match=message):
        mcp_tools(saved(tmp_path / "mcp.json", text))
