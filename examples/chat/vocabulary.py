"""Writes a GGUF model's tokens and chat format as vocabulary.h, for chat.c. Needs: pip install jinja2

usage: python vocabulary.py MODEL.gguf FOLDER
"""

import re
import sys
from pathlib import Path

import gguf
from jinja2.sandbox import ImmutableSandboxedEnvironment

UNMERGED = 1 << 30  # the rank of a token that no two others join to make
MARKS = ["\ue000", "\ue001", "\ue002"]  # stand for what is said


def literal(text: bytes) -> str:
    return '"' + "".join(chr(c) if chr(c).isalnum() and c < 128 else f"\\{c:03o}" for c in text) + '"'


def spellings(settings: dict) -> tuple[list[bytes], list[int]]:
    """Each token's bytes, and how early it is merged from two others."""
    tokens, kinds = settings["ggml.tokens"], settings["ggml.token_type"]
    if settings["ggml.model"] == "gpt2":  # bytes that cannot be printed are spelt as characters from 256 up
        printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
        others = [byte for byte in range(256) if byte not in printable]
        byte_of = {chr(byte): byte for byte in printable} | {chr(256 + n): byte for n, byte in enumerate(others)}
        ranks = {pair.replace(" ", ""): rank for rank, pair in reversed(list(enumerate(settings["ggml.merges"])))}
        texts = [
            bytes(map(byte_of.get, token)) if kind == gguf.TokenType.NORMAL else token.encode()
            for token, kind in zip(tokens, kinds, strict=True)
        ]
        return texts, [ranks.get(token, UNMERGED) for token in tokens]
    if settings["ggml.model"] != "llama":
        sys.exit(f"this example knows byte-pair and SentencePiece tokenizers, not {settings['ggml.model']!r}")
    texts = [
        bytes([int(token[1:-1], 16)]) if kind == gguf.TokenType.BYTE else token.replace("\u2581", " ").encode()
        for token, kind in zip(tokens, kinds, strict=True)
    ]
    pairs = zip(settings["ggml.scores"], kinds, strict=True)
    return texts, [UNMERGED if kind == gguf.TokenType.BYTE else round(min(-score, 1e9)) for score, kind in pairs]


def formats(settings: dict) -> dict[str, str]:
    """What the model's own template puts before the first question, after each, and between an answer and the next."""
    if "chat_template" not in settings:
        sys.exit("the model has no chat template. Take one that was trained to follow instructions.")
    template = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True).from_string(
        settings["chat_template"]
    )
    ends = {f"{end}_token": settings["ggml.tokens"][settings.get(f"ggml.{end}_token_id", 0)] for end in ("bos", "eos")}

    def rendered(turns: int) -> list[str]:
        messages = [{"role": ("user", "assistant")[n % 2], "content": MARKS[n]} for n in range(turns)]
        text = template.render(messages=messages, add_generation_prompt=True, enable_thinking=False, **ends)
        return re.split("|".join(MARKS), text)

    (opening, prompt), between = rendered(1), rendered(3)[2]
    if settings.get("ggml.add_bos_token") and not opening.startswith(ends["bos_token"]):
        opening = ends["bos_token"] + opening
    return {"OPENING": opening, "PROMPT": prompt, "BETWEEN": between}


def main(model: str, folder: str) -> None:
    fields = gguf.GGUFReader(model).fields
    settings = {key.removeprefix("tokenizer."): field.contents() for key, field in fields.items()}
    texts, ranks = spellings(settings)
    is_control = [kind == gguf.TokenType.CONTROL for kind in settings["ggml.token_type"]]
    # User-defined tokens, such as <think>, are whole in the template too, but do not end an answer.
    is_whole = [kind in (gguf.TokenType.CONTROL, gguf.TokenType.USER_DEFINED) for kind in settings["ggml.token_type"]]
    ordered = sorted((n for n in range(len(texts)) if not is_control[n]), key=lambda n: (texts[n], ranks[n]))
    special = [n for n, whole in enumerate(is_whole) if whole and texts[n]]
    rows = zip(texts, ranks, is_control, strict=True)
    lines = [
        *(f"#define {name} {literal(text.encode())}" for name, text in formats(settings).items()),
        f"#define UNMERGED {UNMERGED}",
        f"#define MERGES_CHARACTERS {int(settings['ggml.model'] == 'llama')}",
        "static const struct { const char *text; int length, rank, is_control; } TOKENS[] = {",
        *(f"{{{literal(text)}, {len(text)}, {rank}, {int(control)}}}," for text, rank, control in rows),
        "};",
        f"static const int32_t BY_TEXT[] = {{{', '.join(map(str, ordered))}}};",
        f"static const int32_t SPECIAL[] = {{{', '.join(map(str, special))}}};",
    ]
    Path(folder, "vocabulary.h").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
