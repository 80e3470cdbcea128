"""Kernels in the dialect that are also plain Python, which says what they must compute."""

import textwrap

HEADER = 'def f(A: T.Buffer(8, "int32"), B: T.Buffer(8, "int32")):\n'

BODIES = {
    "steps": """
        for i in range(7, 0, -2):
            for j in range(1, i, 3):
                A[i] += A[j] * j
        for i in reversed(range(1, 8)):
            B[i] = B[i - 1]
    """,
    "a name keeps the value that it was given": """
        for i in range(4):
            left = A[i]
            twice = left * 2
            A[i] = A[7 - i]
            A[7 - i] = left + twice
        first = B[0]
        for i in range(8):
            B[i] = B[i] - first
    """,
    "bubble sort": """
        for i in range(8):
            for j in range(7 - i):
                if A[j] > A[j + 1]:
                    A[j], A[j + 1] = A[j + 1], A[j]
    """,
    "variables": """
        a, b = 0, 1
        best = A[0]
        for i in range(8):
            a, b = b, a + b
            before = best
            if A[i] > best:
                best = A[i]
            elif not i % 2 == 0:
                best -= 1
            B[i] = a * best + before
    """,
    "a tuple of reads": """
        pair = (A[0], A[1])
        A[0] = 100
        B[0] += pair[0] + pair[1]
    """,
    "an index read before the store": """
        at = A[0] % 4
        A[0], B[at] = 3, B[7]
    """,
    "short circuits": """
        for i in range(8):
            if i > 0 and A[i - 1] > 0:
                B[i] = 1
            B[i] += 5 if i == 7 or 0 <= A[i + 1] < 4 else min(i, A[i], 3)
    """,
    "bounds and indices from data": """
        for i in range(8):
            for j in range(A[i] % 3, abs(A[i]) % 8):
                B[(A[j] * j) % 8] += 1
    """,
    "a bound is read once": """
        for i in range(abs(A[0]) % 4 + 2):
            A[0] += 1
    """,
}


def kernel_text(body):
    return HEADER + textwrap.indent(textwrap.dedent(body), "    ")
