"""A real sshd on loopback, with keys and a configuration of its own. Nothing of ~/.ssh is read."""

import contextlib
import getpass
import os
import shlex
import shutil
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path

import psutil
from commands import wait_until

SSHD = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
SSH = shutil.which("ssh")

SERVER = """
ListenAddress 127.0.0.1:{port}
HostKey {folder}/host
AuthorizedKeysFile {folder}/user.pub
PidFile none
StrictModes no
UsePAM no
PasswordAuthentication no
KbdInteractiveAuthentication no
PermitUserRC no
SetEnv HOME={folder}/home TMPDIR={folder}/tmp TEST_MARK={folder}
ForceCommand {folder}/login
"""

CLIENT = """
Host board
  HostName 127.0.0.1
  Port {port}
Host *
  HostKeyAlias board
  IdentityFile {folder}/user
  IdentitiesOnly yes
  IdentityAgent none
  UserKnownHostsFile {folder}/known_hosts
  GlobalKnownHostsFile /dev/null
"""


@dataclass(frozen=True)
class Server:
    folder: Path
    port: int
    process: subprocess.Popen

    machine = "ssh://board"

    @property
    def env(self):
        """With it, `ssh` is the real one, but reads this server's client configuration."""
        return {"PATH": f"{self.folder / 'bin'}:{os.environ['PATH']}"}

    @property
    def address(self):
        return f"ssh://{getpass.getuser()}@127.0.0.1:{self.port}"

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def log_in_with(self, script="", shell="/bin/sh"):
        """Sets what stands for the remote login script, and the login shell."""
        _script(self.folder / "login", f'{script}\nexec {shell} -c "$SSH_ORIGINAL_COMMAND"')

    def connections(self):
        return psutil.Process(self.process.pid).children()


def _script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def new_key(path, passphrase=""):
    path.unlink(missing_ok=True)
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", passphrase, "-f", path], check=True)
    return path.with_suffix(".pub").read_text()


@contextlib.contextmanager
def sshd(folder):
    """Serves the current user. A session has `folder`/home as its home, and `folder`/tmp."""
    for name in ("bin", "home", "tmp"):
        (folder / name).mkdir(parents=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    new_key(folder / "user")
    (folder / "known_hosts").write_text(f"board {new_key(folder / 'host')}")
    (folder / "sshd_config").write_text(SERVER.format(folder=folder, port=port))
    (folder / "ssh_config").write_text(CLIENT.format(folder=folder, port=port))
    _script(folder / "bin/ssh", f'exec {shlex.join([SSH, "-F", f"{folder}/ssh_config"])} "$@"')
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(0o755, exist_ok=True)  # its service would make it
    with (folder / "log").open("w") as log:
        command = [SSHD, "-D", "-e", "-f", folder / "sshd_config"]
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=log)
    server = Server(folder, port, process)
    server.log_in_with()
    try:
        wait_until(lambda: "listening" in server.log or process.poll() is not None)
        assert process.poll() is None, server.log
        yield server
    finally:
        with contextlib.suppress(psutil.Error):
            for connection in server.connections():
                connection.kill()
        process.kill()
        process.wait()
