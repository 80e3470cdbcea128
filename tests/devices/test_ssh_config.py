"""The SSH configuration means the same through OpenSSH and without it. Nothing here connects."""

import shlex

import pytest

from edgec.devices.board import SshSettings
from edgec.devices.ssh.config import route
from edgec.errors import UsageError
from tests.support.needs import need_tool


@pytest.fixture(params=["openssh", "built in"], autouse=True)
def reader(request, monkeypatch):
    need_tool("ssh")
    if request.param == "built in":
        monkeypatch.setattr("shutil.which", lambda name: None)


@pytest.fixture
def hops(private_home):
    def read(text, **settings):
        (private_home / ".ssh/config").write_text(text)
        return route(SshSettings("pi", **settings))

    return read


@pytest.mark.parametrize(
    "text",
    [
        "Host pi # the one\n HostName 127.0.0.1 # wired\n Port 2222 # moved\n User ann\t# me",
        "Host other # not pi\n Port 1\nHost pi\n HostName=127.0.0.1\n Port = 2222\n User ann",
        "Match Host other\n Port 1\nMatch OriginalHost pi\n HostName 127.0.0.1\n Port 2222\nMATCH All\n User ann",
        "Host pi\n ProxyCommand none\nHost *\n ProxyCommand false\n HostName 127.0.0.1\n Port 2222\n User ann",
        "Host pi\r\n ProxyJump none\r\nHost *\r\n ProxyJump gate\r\n HostName 127.0.0.1\r\n Port 2222\r\n User ann\r\n",
    ],
)
def test_ways_to_say_one_thing(hops, text, private_home):
    (hop,) = hops(text)
    assert (str(hop), hop.proxy_command, hop.keys_first) == ("ann@127.0.0.1:2222", None, False)
    assert hop.known_hosts == (private_home / ".ssh/known_hosts",)


def test_tokens_take_the_final_values(hops, private_home):
    text = (
        "IdentityFile ~/%h_%r\nHostName %h.invalid\nPort 1\nUserKnownHostsFile /k/%h '/k/a b'\n"
        "ProxyCommand relay %h %p %n 100%% | cat\n"
    )
    (hop,) = hops(text, port=2222, user="ann")
    assert (hop.host, hop.keys) == ("pi.invalid", (private_home / "pi.invalid_ann",))
    assert [str(path) for path in hop.known_hosts] == ["/k/pi.invalid", "/k/a b"]
    assert shlex.split(hop.proxy_command) == ["sh", "-c", "exec relay pi.invalid 2222 pi 100% | cat"]


def test_jump_hosts_come_first(hops):
    found = hops("User ann\nHost pi\n ProxyJump gate,bo@127.0.0.1:2\n ProxyCommand false\nHost gate\n Port 3")
    assert [(str(hop), hop.proxy_command) for hop in found] == [
        (name, None) for name in ("ann@gate:3", "bo@127.0.0.1:2", "ann@pi")
    ]


@pytest.mark.parametrize("text", ["Include config", "Host *\n ProxyJump gate", "Port many", "lonely"])
def test_a_bad_configuration_is_named(hops, text):
    with pytest.raises(UsageError, match="cannot use the SSH configuration"):
        hops(text)
