"""What an SSH configuration says of one host: by OpenSSH's own account where it is installed."""

from __future__ import annotations

import glob
import os
import re
import shlex
import shutil
import subprocess
from collections import defaultdict
from pathlib import Path

import paramiko

from edgec.devices.board import SshSettings
from edgec.text_files import decode_text

Found = dict[str, list[str]]  # by keyword, in lower case. Tokens such as %h may remain in paths and commands.
MAX_DEPTH = 8  # of includes, and of jump hosts
_PERCENT = "\0"  # hides tokens from paramiko, which expands them in some settings and in the wrong order
_NO_COMMAND = "\1"


def look_up(path: Path, settings: SshSettings) -> Found:
    """Raises ValueError for a configuration that cannot be read."""
    ssh = shutil.which("ssh")
    return _ask_openssh(ssh, path, settings) if ssh and path.is_file() else _read(path, settings)


def _ask_openssh(ssh: str, path: Path, settings: SshSettings) -> Found:
    def dump(file: str | Path) -> Found:
        given = [f"-{flag}{value}" for flag, value in (("p", settings.port), ("l", settings.user)) if value]
        command = [ssh, "-G", "-T", "-F", str(file), *given, "--", settings.host]
        result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
        if result.returncode:
            raise ValueError(" ".join(result.stderr.decode(errors="replace").split()))
        found: Found = defaultdict(list)
        for line in os.fsdecode(result.stdout).splitlines():
            keyword, _, value = line.partition(" ")
            found[keyword] += re.split(r" (?=[/~])", value) if keyword == "userknownhostsfile" else [value]
        return found

    found, defaults = dump(path), dump(os.devnull)
    unset = [key for key in ("identityfile", "userknownhostsfile") if found[key] == defaults[key]]
    return {keyword: values for keyword, values in found.items() if keyword not in unset}


def _read(path: Path, settings: SshSettings) -> Found:
    given = [f"{keyword} {value}" for keyword, value in (("Port", settings.port), ("User", settings.user)) if value]
    text = "\n".join([*given, _with_includes(path, 0, "Host *") if path.is_file() else ""])
    try:
        entries = paramiko.SSHConfig.from_text(text).lookup(settings.host)
    except paramiko.SSHException as error:
        raise ValueError(error) from None
    found: Found = {}
    for keyword, value in entries.items():
        values = value if isinstance(value, list) else shlex.split(value) if keyword.endswith("file") else [value]
        found[keyword] = [each.replace(_PERCENT, "%").replace(_NO_COMMAND, "none") for each in values]
    found["hostname"] = [found["hostname"][0].replace("%h", settings.host).replace("%%", "%").lower()]
    if proxies := [keyword for keyword in found if keyword in ("proxycommand", "proxyjump")][1:]:
        del found[proxies[0]]  # whichever comes first holds
    return found


def _with_includes(path: Path, depth: int, section: str) -> str:
    """The text as paramiko can take it. A section that an included file opens ends with that file."""
    if depth > MAX_DEPTH:
        raise ValueError("its Include lines go round in a circle")
    lines = []
    for line in decode_text(path.read_bytes()).splitlines():
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        keyword, value = [*re.split(r"\s*=\s*|\s+", line.strip(), maxsplit=1), ""][:2]
        keyword = keyword.lower()
        if keyword == "proxycommand":  # its comments are the shell's affair, and paramiko lets "none" override
            value = _NO_COMMAND if value.lower() == "none" else value
        else:
            value = re.sub(r"""("[^"]*"|'[^']*')|(?:^|\s)#.*""", lambda match: match[1] or "", value).strip()
        if keyword == "match":
            criteria = r"(?<!\S)!?(all|canonical|final|exec|(original)?host|(local)?user)(?!\S)"
            section = "match " + re.sub(criteria, lambda word: word[0].lower(), value, flags=re.IGNORECASE)
            lines.append(section)
        elif keyword == "host":
            lines.append(section := f"host {value}")
        elif keyword == "include":
            for pattern in map(os.path.expanduser, shlex.split(value)):
                for name in sorted(filter(os.path.isfile, glob.glob(str(Path.home() / ".ssh" / pattern)))):
                    lines += [_with_includes(Path(name), depth + 1, section), section]
        else:
            lines.append(f"{keyword} {value.replace('%', _PERCENT)}")
    return "\n".join(lines)
