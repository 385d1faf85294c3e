import signal

import pytest

from opparity.harness.cli import main


@pytest.fixture
def opparity(capsys):
    """Runs a command in this process; gives its status and all that it printed."""
    handler = signal.getsignal(signal.SIGTERM)

    def call(*words):
        status = main([str(word) for word in words])
        return status, "".join(capsys.readouterr())

    yield call
    signal.signal(signal.SIGTERM, handler)
