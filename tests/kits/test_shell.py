import asyncio
import fcntl
import json
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from planloom import Budget, Inbox, current_run, react, tool
from planloom.errors import ConfigError
from planloom.kits import Bubblewrap, shell_tool
from planloom.testing import ScriptedModel, call
from tests.support.agents import decide, one_call_model, results
from tests.support.processes import Child, lapse_leases
from tests.support.system import require, wait_for

PYTHON = f"{sys.base_prefix}/bin/python3"
# A child that leaves the session and lets go of the output. Its lock shows whether it is alive.
DAEMON = (
    "echo ran >> log; setsid flock lock sh -c 'touch ready; sleep 1000' >/dev/null 2>&1 & "
    "until [ -e ready ]; do sleep 0.01; done; echo started"
)


@pytest.fixture
def folder(tmp_path):
    require("bwrap", "bubblewrap")
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


def agent_for(folder, command, db=None, **options):
    shell = shell_tool(Bubblewrap(folder), **options)
    return react(one_call_model("run_command", command=command), [shell], db=db)


def run(folder, command, **options):
    return asyncio.run(shell_tool(Bubblewrap(folder, **{"read_only": [sys.base_prefix]} | options))(command))


def daemon_has_ended(folder):
    assert (folder / "ready").exists()
    with (folder / "lock").open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


def test_a_command_changes_its_folder_and_reports_its_output_and_exit_code(folder):
    ran = agent_for(folder, "echo kept > note; echo out; echo é >&2; cat; exit 3").run("Go.")

    assert json.loads(results(ran.state)[0]) == {"exit_code": 3, "output": "out\né\n"}
    assert (folder / "note").read_text() == "kept\n"


def test_a_command_gets_only_the_variables_that_it_is_given(folder, monkeypatch):
    monkeypatch.setenv("HOST_ONLY", "marker")

    output = run(folder, "env; cat /proc/[0-9]*/environ", env={"GIVEN": "yes"})["output"]

    assert "GIVEN=yes" in output and "HOME=/tmp" in output and "HOST_ONLY" not in output


def test_other_files_are_hidden_and_shared_ones_cannot_be_changed(folder, tmp_path, monkeypatch):
    for place in (home := tmp_path / "home", shared := tmp_path / "shared", git := folder / ".git"):
        place.mkdir()
        (place / "file").write_text(f"in {place.name}")
    monkeypatch.setenv("HOME", str(home))
    (folder / "link").symlink_to(home)
    paths = [f"{place}/file" for place in (home, "~", "../home", "link", shared, git)]

    output = run(folder, "; ".join(f"cat {p}; echo changed > {p}" for p in paths), read_only=[shared])[
        "output"
    ]

    assert "in shared" in output and "in .git" in output and "in home" not in output
    assert [(p / "file").read_text() for p in (home, shared, git)] == ["in home", "in shared", "in .git"]


def test_a_link_named_git_shows_nothing_to_a_later_sandbox(folder, tmp_path):
    (tmp_path / "outside").write_text("marker")
    run(folder, f"ln -s {tmp_path}/outside .git")

    assert "No such file" in run(folder, "cat .git")["output"]


def test_a_command_has_no_capabilities_and_the_system_is_read_only(folder):
    code = "import os; print([p for p in '/ /usr /proc /dev /tmp'.split() if not os.statvfs(p).f_flag & 1])"

    output = run(folder, f'{PYTHON} -c "{code}"; grep CapEff /proc/self/status')["output"]

    assert output.split() == ["['/tmp']", "CapEff:", "0" * 16]


def test_a_server_on_the_hosts_loopback_is_out_of_reach(folder):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = server.getsockname()
        result = run(folder, f'{PYTHON} -c "import socket; socket.create_connection({address})"')
        socket.create_connection(address).close()  # it was listening

    assert "ConnectionRefusedError" in result["output"]


@pytest.mark.parametrize("shared", [[], ["/etc/hosts"]])
def test_a_projects_tests_can_serve_on_localhost_and_ask_for_their_user(folder, shared):
    code = "import socket; s = socket.create_server(('localhost', 0)); print(s.getsockname()[0])"
    command = f'{PYTHON} -c "{code}"; id -un; id -gn; wc -l < /etc/passwd; ls /proc/$$/fd; exit'

    result = run(folder, command, read_only=[sys.base_prefix, *shared])

    assert result["output"].split() == ["127.0.0.1", "sandbox", "sandbox", "1", "0", "1", "2"]


def test_memory_is_limited_and_the_limit_cannot_be_raised(folder):
    def allocate(mb):
        return run(folder, f'ulimit -v unlimited; {PYTHON} -c "bytearray({mb} << 20)"', memory_mb=128)

    assert allocate(10)["exit_code"] == 0
    assert "MemoryError" in allocate(200)["output"]
    for place in ("/tmp", "/dev/shm"):
        assert "No space" in run(folder, f"head -c 40M /dev/zero > {place}/big", memory_mb=32)["output"]


def test_long_binary_output_is_stored_as_text_with_its_start_and_end(folder, db):
    command = r"printf 'first\0\377'; head -c 5M /dev/urandom; echo last"

    ran = agent_for(folder, command, db, output_kb=1).run("Go.")

    output = json.loads(results(ran.state)[0])["output"]
    assert output.startswith("first") and output.endswith("last\n") and len(output) < 1100
    assert "[5,241,892 bytes left out]" in output


def test_the_time_limit_ends_endless_output_and_every_child(folder):
    ran = agent_for(folder, f"{DAEMON}; yes", seconds=2, output_kb=1).run("Go.")

    result = json.loads(results(ran.state)[0])
    assert (result["exit_code"], result["stopped"]) == (None, "It was still running after 2 seconds.")
    assert result["output"].startswith("started\ny\n") and len(result["output"]) < 1100
    wait_for(lambda: daemon_has_ended(folder))


def test_nothing_outlives_a_command_that_ends(folder):
    assert run(folder, f"sleep 1000 & {DAEMON}") == {"exit_code": 0, "output": "started\n"}
    wait_for(lambda: daemon_has_ended(folder))


def test_cancelling_the_run_ends_every_child(folder, sqlite):
    agent = agent_for(folder, f"{DAEMON}; sleep 1000", sqlite, seconds=1000)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(agent.run, "Go.", thread_id="t")
        wait_for((folder / "ready").exists)
        assert not daemon_has_ended(folder)
        agent.cancel("t")
        ran = running.result()

    assert (ran.status, ran.pending) == ("cancelled", [])
    assert json.loads(results(ran.state)[0])["stopped"] == "The run was cancelled."
    wait_for(lambda: daemon_has_ended(folder))


def test_the_runs_deadline_ends_every_child(folder):
    ran = agent_for(folder, f"{DAEMON}; sleep 1000", seconds=1000).run("Go.", budget=Budget(seconds=3))

    assert (ran.status, ran.reason) == ("budget", "seconds")
    wait_for(lambda: daemon_has_ended(folder))


def start(folder, db):
    agent_for(folder, f"{DAEMON}; sleep 1000", db, seconds=1000).run("Go.", thread_id="t")


def test_a_kill_ends_every_child_and_the_command_is_not_run_again_unasked(folder, sqlite):
    child = Child(start, folder, sqlite)
    wait_for((folder / "ready").exists)
    child.signal(signal.SIGKILL)
    assert child.result() == signal.SIGKILL
    wait_for(lambda: daemon_has_ended(folder))
    lapse_leases(sqlite)

    assert agent_for(folder, "", sqlite).resume("t").status == "waiting"
    assert [request.type for request in Inbox(sqlite).pending()] == ["unknown_outcome"]
    assert (folder / "log").read_text() == "ran\n"


def test_a_command_can_need_approval(folder, sqlite):
    agent = agent_for(folder, "touch made", sqlite, approval=lambda args: "touch" in args["command"])

    [request] = agent.run("Go.").pending
    assert not (folder / "made").exists()
    decide(agent, request)

    assert (folder / "made").exists()


def test_output_is_untrusted_for_the_rule_of_two(folder, sqlite):
    tools = [shell_tool(Bubblewrap(folder)), tool(lambda: 1, name="payroll", effect="read", private=True)]
    script = [call("run_command", command="ls"), call("payroll"), call("run_command", command="touch made")]

    [request] = react(ScriptedModel(script), tools, db=sqlite).run("Go.").pending

    assert "untrusted content (from run_command)" in request.warnings[0]


def test_without_isolation_it_refuses(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ConfigError, match=r"bwrap is not on PATH\. Install bubblewrap"):
        Bubblewrap(folder)

    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: No permissions' >&2; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    with pytest.raises(ConfigError, match=r"No permissions.*user namespaces"):
        Bubblewrap(folder)


def test_a_command_that_cannot_start_is_an_error_and_no_exit_code(folder):
    too_long, homeless = agent_for(folder, "#" * 200_000), agent_for(folder, "true")
    folder.rmdir()

    assert "at most 100,000 bytes" in results(too_long.run("Go.").state)[0]["error"]
    assert "sandbox did not start" in results(homeless.run("Go.").state)[0]["error"]


def test_a_sandbox_of_ones_own_can_choose_by_the_user(folder):
    class PerUser:
        async def run(self, command, write):
            return await Bubblewrap(folder / current_run().user).run(command, write)

    (folder / "ann").mkdir()
    react(one_call_model("run_command", command="touch made"), [shell_tool(PerUser())]).run("Go.", user="ann")

    assert (folder / "ann" / "made").exists()


def test_a_hosted_sandbox_that_gives_no_answer_leaves_an_unknown_outcome(sqlite):
    class Hosted:
        async def run(self, command, write):
            raise TimeoutError

    ran = react(one_call_model("run_command", command="ls"), [shell_tool(Hosted())], db=sqlite).run("Go.")

    assert [request.type for request in ran.pending] == ["unknown_outcome"]


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda folder: shell_tool(folder), r"as in Bubblewrap\(folder\)"),
        (lambda folder: shell_tool(Bubblewrap(folder), seconds=0), "seconds=0"),
        (lambda folder: shell_tool(Bubblewrap(folder), output_kb=0.5), "output_kb=0.5"),
        (lambda folder: Bubblewrap(folder / "absent"), "not a folder"),
        (lambda folder: Bubblewrap("/"), "isolate nothing"),
        (lambda folder: Bubblewrap(folder, memory_mb=0), "memory_mb=0"),
        (lambda folder: Bubblewrap(folder, read_only="lib"), "list of paths"),
        (lambda folder: Bubblewrap(folder, read_only=[folder / "absent"]), "does not exist"),
        (lambda folder: Bubblewrap(folder, read_only=[folder]), "in the working folder"),
        (lambda folder: Bubblewrap(folder, env={"PORT": 1}), "'PORT'"),
    ],
)
def test_options_that_cannot_work_are_refused(folder, make, error):
    with pytest.raises(ConfigError, match=error):
        make(folder)
