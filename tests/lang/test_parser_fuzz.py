"""Damaged text gives a ProgramError or a sound program, never another exception or a hang.

For a long run: (ulimit -v 2000000; EDGEC_FUZZ_SECONDS=600 pytest tests/lang/test_parser_fuzz.py -s)
"""

import itertools
import os
import random
import re
import time

import pytest

from edgec import script as T
from edgec.errors import ProgramError
from tests.support.python_kernels import BODIES, kernel_text
from tests.support.random_statements import random_program

SECONDS = float(os.environ.get("EDGEC_FUZZ_SECONDS", "0"))
TOKEN = re.compile(r'T\.[\w.]+|\w+|"[^"\n]*"|\s+|.')
WORDS = [
    *(f"T.{name}" for name in T.__all__),
    *"range reversed len min max abs int float bool T T.axis.remap T.axis.S A B i A[0] A[:] A.shape".split(),  # noqa: SIM905
    *"0 -1 2**31 2**64 9**999 1e999 1j 0.5 True None ... () [] {} (A,) {1:2} b'x' f'{A}' 'int8' '' *A".split(),  # noqa: SIM905
]
SYMBOLS = "+ - * / // % ** << >> & | ^ @ < == != , : . = += := ( ) [ ] and or not in is if lambda \0 \\".split()  # noqa: SIM905


def mutate(rng, text):
    lines = text.splitlines(keepends=True)
    if rng.random() < 0.25:
        a, b = rng.randrange(len(lines)), rng.randrange(len(lines))
        indent = lines[a][: len(lines[a]) - len(lines[a].lstrip(" "))]
        lines[a : a + rng.randint(0, 1)] = rng.choice([[], [indent + lines[b].lstrip()]])
        return "".join(lines) or text
    tokens = TOKEN.findall(text)
    at = rng.choice([n for n, token in enumerate(tokens) if not token.isspace()] or [0])
    word = rng.choice(WORDS)
    if tokens[at][0].isalnum() or tokens[at][0] == '"':
        arguments = ", ".join(rng.choices([*WORDS[-32:], tokens[at]], k=rng.randrange(4)))
        others = [token for token in tokens if token.isalnum()] or [word]
        tokens[at] = rng.choice([word, f"{word}({arguments})", f"{word}({tokens[at]})", *rng.choices(others, k=3)])
    else:
        tokens[at] = rng.choice(SYMBOLS)
    return "".join(tokens)


def is_accepted(text):
    """Asserts that an accepted text prints and parses back equal."""
    try:
        program = T.from_source(text)
    except ProgramError:
        return False
    assert T.structurally_equal(T.from_source(T.to_script(program)), program), text
    return True


def test_mutated_programs():
    written = [kernel_text(body) for body in BODIES.values()]
    corpus = written * 4 + [T.to_script(random_program(seed)) for seed in range(400 if SECONDS else 40)]
    deadline, accepted = time.process_time() + SECONDS, 0
    for seed in itertools.count():
        if seed >= 2000 and time.process_time() > deadline:
            break
        rng = random.Random(seed)
        text = rng.choice(corpus)
        for _ in range(rng.choice([1, 1, 2, 4])):
            text = mutate(rng, text)
        accepted += is_accepted(text)
    print(f"{seed} texts, {accepted} accepted")
    assert accepted > seed / 50


@pytest.mark.parametrize(
    "body",
    [
        "A[0] = " + "(" * 5000 + "1" + ")" * 5000,
        "A[0] = " + "-" * 50_000 + "1",
        "A[0] = B[0]" + " + 1" * 900,
        "x = B[0]\n" + "x = x + 1\n" * 400 + "A[0] = x",
        "x = (1,)\n" + "x = x + x\n" * 64,
        "x = 1\n" + "x = (x, x)\n" * 64 + "X = T.alloc_buffer(x)",
        "x = 1\n" + "x = T.Buffer(x, x)\n" * 64 + "X = T.alloc_buffer(x)",
        "x = 3\n" + "x = x * x\n" * 64,
        "x = 'a' * 10**12",
        "x = 1 << 10**12",
        "for " + "i, " * 2000 + "in T.grid(" + "2, " * 2000 + "): A[0] = 1",
        "".join(f"X{n} = T.alloc_buffer(1)\nA[0] = 1\n" for n in range(200)),
    ],
    ids=lambda body: body[:24],
)
def test_short_texts_cannot_exhaust_the_stack_or_memory(body):
    with pytest.raises(ProgramError):
        T.from_source(kernel_text(body))


def test_doubling_an_index_does_not_double_the_work():
    body = "for i in range(4):\n    x = i\n" + "    x = x + x\n" * 100 + "    for j in range(x, 9, 2): A[j] = x"
    assert len(T.to_script(T.from_source(kernel_text(body)))) < 20_000


@pytest.mark.parametrize(
    "template",
    [
        "X = T.alloc_buffer({})",
        "X = T.alloc_buffer(4, {})",
        "X = T.alloc_buffer(4, T.int8, {})",
        "X = T.alloc_buffer(4, T.int8, bounds={})",
        "X = T.alloc_buffer(4, name={})",
        "A[{}] = 1",
        "A[0] = {}",
        "A[0] += {}",
        "x = {}",
        "x, y = {}",
        "x: {} = 1",
        "if {}: pass",
        "for i in {}: pass",
        "for i in T.serial(4, annotations={{'a': {}}}): pass",
        "with {}: pass",
        "with T.block({}): pass",
        "with T.block(): T.reads({})",
        "with T.block(): v = T.axis.S({}, 0)",
    ],
)
def test_any_word_in_any_place(template):
    accepted = [
        is_accepted(kernel_text(template.format(word)))
        for word in [*WORDS, "range(2)", "T.scope()", "(0, 1)", "'global'"]
    ]
    assert any(accepted) and not all(accepted)
