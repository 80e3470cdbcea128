"""Reads text as people's editors really save it."""

import re


def decode_text(content: bytes) -> str:
    try:
        # Windows editors add a byte order mark, and PowerShell's `>` writes UTF-16.
        text = content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError:
        text = content.decode("cp1252", errors="replace")  # Notepad's "ANSI"
    return re.sub(r"\r\n?", "\n", text)
