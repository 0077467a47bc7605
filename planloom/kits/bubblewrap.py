"""A shell's sandbox on this machine, made of Linux namespaces by bubblewrap."""

import asyncio
import contextlib
import os
import shutil
import signal
import subprocess
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from planloom.errors import ConfigError, ToolError
from planloom.kits.folder import Folder
from planloom.plumbing.arguments import whole_number

_SYSTEM = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc/alternatives", "/etc/ld.so.cache"]
_ENVIRONMENT = {"PATH": "/usr/local/bin:/usr/bin:/bin", "HOME": "/tmp", "LANG": "C.UTF-8"}
_LONGEST_COMMAND = 100_000  # bytes; Linux takes 128 KiB in one argument
_STARTED = b"\0"
# The first byte tells a sandbox that failed from a command that failed. It also cannot be written if the
# caller has died before bubblewrap began to watch it, and then the command does not start.
_LAUNCHER = r'ulimit -c 0 && ulimit -v "$1" && printf "\0" && exec /bin/sh -c -- "$2"'
_FIX = (
    "It needs bubblewrap 0.8 or later, a folder that this user owns, and the right to make user namespaces, "
    "which a container's seccomp profile or AppArmor may withhold. See to those, or give shell_tool() a "
    "hosted ShellSandbox."
)


class Bubblewrap:
    """Runs each command in new namespaces, with no network, where it can change only `folder`.

    Raises `ConfigError` if this machine cannot isolate a command.

    Args:
        memory_mb: The address space of each process, and the size of each of /tmp and /dev/shm.
        read_only: Paths that commands may read besides the system's programs, such as a virtual environment.
        env: Variables for commands, which get none of this process's.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        memory_mb: int = 2048,
        read_only: Iterable[str | os.PathLike[str]] = (),
        env: Mapping[str, str] | None = None,
    ) -> None:
        whole_number("memory_mb", memory_mb, least=16)
        if isinstance(read_only, str | os.PathLike):
            raise ConfigError(f"read_only= takes a list of paths, as in [{str(read_only)!r}].")
        if not (program := shutil.which("bwrap")):
            raise ConfigError(
                "No command can be isolated, since bwrap is not on PATH. Install bubblewrap, as with "
                "`apt install bubblewrap`. It is for Linux: elsewhere, use a hosted ShellSandbox."
            )
        self._program = program
        self._options = [
            *("--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL"),
            *("--die-with-parent", "--hostname", "sandbox"),
            *_mounts(Folder(folder).root, read_only, memory_mb),
            *_variables(env or {}),
            *("--", "/bin/sh", "-c", _LAUNCHER, "sh", str(memory_mb * 1024)),
        ]
        with self._invocation("true") as (argv, files):
            trial = subprocess.run(argv, input=b"", capture_output=True, env={}, pass_fds=files, check=False)
        if trial.returncode:
            raise ConfigError(f"{_failure(trial.stderr)} {_FIX}")

    async def run(self, command: str, write: Callable[[bytes], None]) -> int:
        """Pass the command's output and errors to `write`, and return its exit code."""
        if "\0" in command or len(command.encode()) > _LONGEST_COMMAND:
            raise ToolError(
                f"A command may have at most {_LONGEST_COMMAND:,} bytes, and no NUL.",
                hint="Put long text in a file.",
            )
        with self._invocation(command) as (argv, files):
            process = await asyncio.create_subprocess_exec(
                *argv,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=files,
                env={},  # bubblewrap is process 1 inside, where its own environment can be read
                start_new_session=True,  # away from our terminal, and in one group with that process
            )
        assert process.stdout
        try:
            if (first := await process.stdout.read(1)) != _STARTED:
                raise ToolError(
                    _failure(first + await process.stdout.read()), hint="The command did not run."
                )
            while chunk := await process.stdout.read(2**16):
                write(chunk)
            return await process.wait()
        finally:
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)  # with process 1, the kernel ends all the others
            await process.communicate()

    @contextlib.contextmanager
    def _invocation(self, command: str) -> Iterator[tuple[list[str], list[int]]]:
        """Bubblewrap's arguments, and the descriptors that it reads the sandbox's own files from."""
        with contextlib.ExitStack() as stack:
            files = {path: stack.enter_context(_piped(text)) for path, text in _names().items()}
            copies = [part for path, file in files.items() for part in ("--file", str(file), path)]
            yield [self._program, *copies, *self._options, command], [*files.values()]


def _names() -> dict[str, str]:
    """Tests often look up localhost and their user. The host's own files would name its people and peers."""
    return {
        "/etc/hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
        "/etc/passwd": f"sandbox:x:{os.getuid()}:{os.getgid()}::/tmp:/bin/sh\n",
        "/etc/group": f"sandbox:x:{os.getgid()}:\n",
    }


@contextlib.contextmanager
def _piped(text: str) -> Iterator[int]:
    reader, writer = os.pipe()
    with os.fdopen(reader, "rb"):
        with os.fdopen(writer, "w") as pipe:
            pipe.write(text)
        yield reader


def _mounts(folder: Path, read_only: Iterable[str | os.PathLike[str]], memory_mb: int) -> list[str]:
    if folder == folder.parent:
        raise ConfigError("A sandbox whose folder is / would isolate nothing. Give it the project's folder.")
    mounts = [part for path in _SYSTEM for part in ("--ro-bind-try", path, path)]
    mounts += ["--proc", "/proc", "--dev", "/dev"]
    for path in ("/tmp", "/dev/shm"):
        mounts += ["--size", str(memory_mb * 2**20), "--tmpfs", path]
    for shared in (Path(given).expanduser().absolute() for given in read_only):
        if not shared.exists():
            raise ConfigError(f"read_only= names {shared}, which does not exist. Check the path.")
        # A command could put a link in its place, and so choose what the next one is shown.
        if any(part.resolve().is_relative_to(folder) for part in (shared, *shared.parents)):
            raise ConfigError(f"read_only= names {shared}, which is in the working folder. Leave it out.")
        mounts += ["--ro-bind", str(shared), str(shared)]
    mounts += ["--bind", str(folder), str(folder), "--chdir", str(folder)]
    # Git runs its hooks and settings as code, on the host. A link could lead to any of the host's files.
    if (git := folder / ".git").exists() and not git.is_symlink():
        mounts += ["--ro-bind", str(git), str(git)]
    # / and /dev would hold files in memory without limit, and root could change the kernel through /proc.
    return [*mounts, "--remount-ro", "/proc", "--remount-ro", "/dev", "--remount-ro", "/"]


def _variables(env: Mapping[str, str]) -> list[str]:
    for name, value in env.items():
        if not (isinstance(name, str) and name.isidentifier() and isinstance(value, str)):
            raise ConfigError(f"env= maps names of variables to text, and {name!r} does not fit that.")
    return [part for pair in {**_ENVIRONMENT, **env}.items() for part in ("--setenv", *pair)]


def _failure(said: bytes) -> str:
    return f"The sandbox did not start: {said.decode(errors='replace').strip().rstrip('.')}."
