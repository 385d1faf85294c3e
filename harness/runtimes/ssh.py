"""`--machine ssh://...`: the address, and the one login that all of a run's processes share."""

import atexit
import contextlib
import os
import re
import select
import shlex
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from opparity.harness.basics.errors import BadInput, Unavailable
from opparity.harness.basics.text import printable

# No dash in front and no character of a shell's: ssh puts these names into a ProxyCommand.
ADDRESS = re.compile(
    r"ssh://(?:(?P<user>\w[\w.@-]*)@)?"
    r"(?:(?P<host>\w[\w.-]*)|\[(?P<ipv6>[0-9a-fA-F]*:[0-9a-fA-F:.]+(?:%[\w.-]+)?)\])"
    r"(?::(?P<port>[1-9]\d{0,4}))?/?",
    re.ASCII,
)
MOST_SESSIONS = 10
"""Those that sshd serves on one connection by default. Each further one needs its own login."""
INHERITED = dict(os.environ)
"""A variable hands a login to processes that are no forks, such as xdist's."""

NOT_FOR_A_SHELL = (
    *("-T", "-x", "-a", "-oRemoteCommand=none"),
    *("-oClearAllForwardings=yes", "-oPermitLocalCommand=no"),
)
"""Undoes what a configuration may set for a person's own sessions."""

PATIENCE = {
    b"connecttimeout none": "-oConnectTimeout=30",
    b"serveraliveinterval 0": "-oServerAliveInterval=10",
}
"""For a configuration by which ssh would wait for a dead host without end."""

KEEPER = """
trap '' INT HUP PIPE
ssh "$@" 2>"$0/log" &
exec >&-
read line; kill $! 2>/dev/null; wait $!; status=$?
rm -r "$0"; exit $status
"""
"""Holds the login until standard input ends, as it does even if opparity is killed."""


def destination(machine: str) -> list[str]:
    """The address as ssh's last arguments before a command. Raises `BadInput`."""
    found = ADDRESS.fullmatch(machine)
    if not found or int(found["port"] or 0) > 65535:
        raise BadInput(
            f"--machine takes ssh://[USER@]HOST[:PORT], with an IPv6 address in [], not {machine!r}"
        )
    user = ["-l", found["user"]] if found["user"] else []
    port = ["-p", found["port"]] if found["port"] else []
    return [*user, *port, "--", found["host"] or found["ipv6"]]


def interpreter(text: str) -> Path:
    """A remote `--python`, which cannot be looked up here."""
    if not text.isprintable() or text.startswith("-"):
        raise BadInput(f"--python: {text!r} cannot be a program's name on another host")
    return Path(re.sub(r"^\./", "~/", text))  # a Path would lose the dot, and so mean the PATH


def shell_word(python: Path | str) -> str:
    """A remote interpreter, quoted but for a `~` that stands for the remote home."""
    text = str(python)
    return f"~/{shlex.quote(text[2:])}" if text.startswith("~/") else shlex.quote(text)


def script_command(machine: str, python: Path | str, script: Path) -> str:
    """The shell command that runs a reproducer there, and leaves no copy of it."""
    ssh, data = ["ssh", "-T", *destination(machine)], script.with_suffix(".npz")
    run = f"{shell_word(python)} -X faulthandler"  # ssh would not name a crash's signal
    if not data.exists():
        return f"{shlex.join([*ssh, f'{run} -'])} < {shlex.quote(str(script))}"
    run += f' "$d"/{shlex.quote(script.name)}'
    there = f'd=$(mktemp -d) && tar xf - -C "$d" && {run}; s=$?; rm -r "$d"; exit $s'
    pack = ["tar", "cf", "-", "-C", str(script.parent), f"./{script.name}", f"./{data.name}"]
    return f"{shlex.join(pack)} | {shlex.join([*ssh, shlex.join(['sh', '-c', there])])}"


def told(what: str, said: str) -> Unavailable:
    """With ssh's words on one line and out of their frame: summaries show only the first line."""
    words = " ".join(word for word in said.split() if word.strip("@"))
    return Unavailable(f"{what}: {words}" if words else what)


class Login:
    """Only this connection may ask for a password or about a host key. Workers are its sessions."""

    def __init__(self, machine: str) -> None:
        self.machine, self._host = machine, destination(machine)
        self.failure: Unavailable | None = None
        """A refused login or a lost link. Both are final."""
        self._keeper: subprocess.Popen[bytes] | None = None
        self._variable = f"OPPARITY_SSH_{machine.encode().hex()}"
        self._folder = Path(INHERITED[self._variable]) if self._variable in INHERITED else None

    def open(self) -> None:
        try:
            # The user may have a shared connection open already, as after a one-time code.
            if not self._folder and self._ask("-O", "check").returncode:
                self._connect()
        except OSError as failure:
            self.failure = Unavailable(f"cannot start ssh: {failure.strerror}")

    def command(self, remote: str) -> list[str]:
        options = ["-oBatchMode=yes", "-oControlMaster=no", *NOT_FOR_A_SHELL, *self._socket]
        return ["ssh", *options, *self._host, remote]

    def lose(self, said: str) -> Unavailable:
        """Records a lost link. The shared connection gives its reason after its sessions end."""
        deadline = time.monotonic() + 2
        while self._is_open and time.monotonic() < deadline:
            time.sleep(0.02)
        self.failure = told(f"the link to {self.machine} was lost", f"{self._said} {said}")
        return self.failure

    def close(self) -> None:
        if self._keeper:
            os.environ.pop(self._variable, None)
            self._keeper.communicate(b"\n")
            self._keeper = self._folder = None

    @property
    def _socket(self) -> list[str]:
        return ["-S", f"{self._folder}/socket"] if self._folder else []

    @property
    def _is_open(self) -> bool:
        return bool(self._folder and (self._folder / "socket").exists())

    @property
    def _said(self) -> str:
        with contextlib.suppress(OSError):
            return (self._folder / "log").read_text(errors="replace") if self._folder else ""
        return ""

    def _ask(self, *options: str) -> subprocess.CompletedProcess[bytes]:
        command = ["ssh", *options, *self._host]
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)

    def _connect(self) -> None:
        # Not in TMPDIR: a socket's path has about 100 bytes at most.
        folder = self._folder = Path(tempfile.mkdtemp(prefix="opparity-ssh-", dir="/tmp"))
        options = ["-N", "-oControlMaster=yes", "-oControlPersist=no", *NOT_FOR_A_SHELL]
        configured = self._ask("-G").stdout.splitlines()
        options += [option for unset, option in PATIENCE.items() if unset in configured]
        keeper = self._keeper = subprocess.Popen(
            ["/bin/sh", "-c", KEEPER, folder, *options, *self._socket, *self._host],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=not _has_terminal(),
        )
        assert keeper.stdout
        began, shown = time.monotonic(), 0
        while not (self._is_open or select.select([keeper.stdout], [], [], 0.01)[0]):
            # A login that takes long may have asked for a key to be touched, or a page visited.
            if time.monotonic() - began > 3 and (more := self._said[shown:]):
                shown += len(more)
                print(printable(more), end="", file=sys.stderr, flush=True)
        if self._is_open:
            os.environ[self._variable] = str(folder)
            return
        said = self._said
        self.close()
        if keeper.returncode:
            self.failure = told(f"cannot log in to {self.machine}", said)


def _has_terminal() -> bool:
    """False in the background too, where a prompt would stop the whole run."""
    with contextlib.suppress(OSError), Path("/dev/tty").open() as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


_logins: dict[tuple[int, str], Login] = {}
"""By thread and machine, so that one call of the API does not end another's."""


def log_in(machine: str) -> Login:
    """Logs in on first use, which must come before any fork. Raises `Unavailable`."""
    key = threading.get_ident(), machine
    if key not in _logins:
        _logins[key] = Login(machine)
        _logins[key].open()
    if failure := _logins[key].failure:
        raise failure
    return _logins[key]


@atexit.register
def log_out() -> None:
    for key in [key for key in _logins if key[0] == threading.get_ident()]:
        _logins.pop(key).close()
