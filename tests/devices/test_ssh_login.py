import subprocess

import paramiko
import pytest

from edgec.devices.board import SshSettings
from edgec.devices.connect import open_device
from edgec.devices.faults import BoardLost
from edgec.devices.protocol import LinkLost
from edgec.devices.ssh.config import route
from edgec.devices.ssh.login import Login
from edgec.devices.ssh.prompts import Prompts
from edgec.errors import DeviceError, UsageError
from tests.support.c_binary import INPUT, SQUARES, squares
from tests.support.needs import need_tool
from tests.support.ssh_server import PASSWORD, make_key, wait_until


class Answers(Prompts):
    def __init__(self, *answers):
        super().__init__()
        self.answers, self.questions = list(answers), []

    def secret(self, question):
        self.questions.append(question)
        return self.answers.pop(0) if self.answers else None

    consent = secret


def logs_in(settings, prompts=None, times=1):
    login = Login(settings, prompts or Answers())
    try:
        return all(login.open().is_authenticated() for _ in range(times))
    finally:
        login.close()


def other_public_key(folder):
    return make_key(folder / "other").with_suffix(".pub").read_text().strip()


def test_a_wrong_key_and_a_changed_host_key_are_refused_and_the_next_trial_works(server, tmp_path):
    changed = tmp_path / "changed"
    changed.write_text(f"# boards\n[127.0.0.1]:{server.port} {other_public_key(tmp_path)}\n")
    with pytest.raises(DeviceError, match=r"refused the login. Tried: the key .*other.*ssh-copy-id"):
        open_device(server.board(key=str(tmp_path / "other")))
    before, prompts = changed.read_text(), Answers(True)
    with pytest.raises(DeviceError, match=r"host key has changed.*changed:2") as raised:
        open_device(server.board(known_hosts=str(changed)), prompts=prompts)
    assert not prompts.questions and changed.read_text() == before and not isinstance(raised.value, BoardLost)
    with open_device(server.board()) as device:
        assert (device.run(squares(), [INPUT])[0] == SQUARES).all()


def test_an_unknown_host_needs_consent_once(dropbear, private_home):
    known, settings = private_home / ".ssh/known_hosts", dropbear.board(known_hosts=None).ssh
    known.write_text("another ssh-ed25519 AAAA")
    for prompts in (Prompts(), Prompts(["SHA256:another"]), Answers(False)):
        with pytest.raises(DeviceError, match=r"not a known host.*--trust SHA256:"):
            logs_in(settings, prompts)
    prompts = Answers(True)
    assert logs_in(settings, prompts, times=2) and len(prompts.questions) == 1
    assert known.read_text() == "another ssh-ed25519 AAAA\n" + dropbear.known_hosts.read_text()


def test_the_forms_of_known_hosts(dropbear, tmp_path):
    name, key, other = f"[127.0.0.1]:{dropbear.port}", dropbear.public_key, other_public_key(tmp_path)
    noise = f"@cert-authority * {other}\nnonsense\n|1|bad|hash {other}\n"
    for line in (f"{paramiko.HostKeys.hash_host(name)} {key}", f"pi,[127.0.0.?]:* {key} a comment\r"):
        dropbear.known_hosts.write_text(f"{noise}{line}\n")
        assert logs_in(dropbear.board().ssh)
    for text, message in [(f"*,!{name} {key}", "not a known host"), (f"{name} {key}\n@revoked * {key}", "revoked")]:
        dropbear.known_hosts.write_text(text)
        with pytest.raises(DeviceError, match=message):
            logs_in(dropbear.board().ssh)


def test_a_password_is_asked_for_again_when_wrong_and_not_when_reconnecting(server):
    prompts = Answers("wrong", PASSWORD)
    assert logs_in(server.board(key=None).ssh, prompts, times=2)
    assert len(prompts.questions) == 2


def test_a_key_with_a_passphrase(dropbear, tmp_path):
    key = make_key(tmp_path / "locked", "ecdsa", "open sesame")
    (dropbear.home / ".ssh/authorized_keys").write_bytes(key.with_suffix(".pub").read_bytes())
    settings = dropbear.board(key=str(key)).ssh
    assert logs_in(settings, Answers("open sesame"), times=2)
    for answers, message in [((), "needs its passphrase"), (("wrong",), "passphrase is wrong")]:
        with pytest.raises(DeviceError, match=message):
            logs_in(settings, Answers(*answers))
    with pytest.raises(DeviceError, match="no private key"):
        logs_in(dropbear.board(key=f"{key}.pub").ssh)


def test_the_agent(dropbear, tmp_path_factory, monkeypatch):
    address = tmp_path_factory.mktemp("a") / "s"
    with subprocess.Popen([need_tool("ssh-agent"), "-D", "-a", address], stdout=subprocess.DEVNULL) as agent:
        try:
            wait_until(address.exists)
            monkeypatch.setenv("SSH_AUTH_SOCK", str(address))
            subprocess.run([need_tool("ssh-add"), "-q", dropbear.key], check=True)
            assert logs_in(dropbear.board(key=None).ssh)
        finally:
            agent.terminate()


def test_an_alias_with_a_jump_host_from_an_included_file(start_server, private_home):
    jump, board = start_server("sshd"), start_server("dropbear")
    (private_home / ".ssh/config").write_text(f"Include boards*\nHostName 127.0.0.1\nUser {board.user}\n")
    (private_home / ".ssh/boards").write_text(
        "".join(
            f"Host {alias}\n Port {server.port}\n IdentityFile {server.key}\n UserKnownHostsFile {server.known_hosts}\n"
            for alias, server in (("gate", jump), ("Pi", board))
        )
        + " ProxyJump gate\n"
    )
    assert [hop.host for hop in route(SshSettings("Pi"))] == ["127.0.0.1"] * 2
    assert logs_in(SshSettings("Pi"))
    jump.stop()
    with pytest.raises(LinkLost, match=f"no SSH server answers at .*:{jump.port}"):
        logs_in(SshSettings("Pi"))


def test_a_missing_key_is_named():
    with pytest.raises(UsageError, match=r"the key .*nowhere does not exist"):
        route(SshSettings("127.0.0.1", key="~/nowhere"))


def test_an_account_without_a_name_is_told_to_set_one(monkeypatch):
    monkeypatch.setattr("getpass.getuser", lambda: {}["uid"])
    with pytest.raises(UsageError, match="variable USER"):
        route(SshSettings("127.0.0.1"))
