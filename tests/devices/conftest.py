import pytest

from tests.support.samples import digits_model
from tests.support.ssh_server import SshServer, wait_until


@pytest.fixture(autouse=True)
def private_home(tmp_path, monkeypatch):
    """No test sees the user's own SSH files or agent."""
    (tmp_path / "user/.ssh").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    return tmp_path / "user"


@pytest.fixture
def start_server(tmp_path):
    servers = []

    def start(kind):
        servers.append(SshServer(kind, tmp_path / f"{kind}{len(servers)}"))
        return servers[-1]

    yield start
    for server in servers:
        try:
            wait_until(lambda: not server.runners())  # noqa: B023
        finally:
            server.stop()


@pytest.fixture(params=["sshd", "dropbear"])
def server(request, start_server):
    return start_server(request.param)


@pytest.fixture
def dropbear(start_server):
    """For what does not depend on the server: this one starts sooner."""
    return start_server("dropbear")


@pytest.fixture(scope="session")
def digits(tmp_path_factory):
    return digits_model(tmp_path_factory.mktemp("digits"))
