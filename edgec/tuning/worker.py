"""The main program of a local build process: it answers pickled calls on its standard input and output."""

from __future__ import annotations

import gc
import os
import pickle
import queue
import signal
import struct
import sys
import threading
import traceback
from typing import IO

from edgec.errors import CompileError, EdgecError

_LENGTH = struct.Struct("<Q")
_ONE_JOB = threading.Lock()  # a Dask worker may have threads, and neither isl nor the IR may be shared between them


def send(pipe: IO[bytes], message: bytes) -> None:
    pipe.write(_LENGTH.pack(len(message)))
    pipe.write(message)
    pipe.flush()


def receive(pipe: IO[bytes]) -> bytes:
    def exactly(count: int) -> bytes:
        data = pipe.read(count)
        if len(data) < count:
            raise EOFError
        return data

    return exactly(_LENGTH.unpack(exactly(_LENGTH.size))[0])


def answer(request: bytes) -> bytes:
    """Takes (function, arguments) to (True, result) or (False, exception)."""
    try:
        with _ONE_JOB:
            function, arguments = pickle.loads(request)
            return pickle.dumps((True, function(*arguments)))
    except EdgecError as error:
        return pickle.dumps((False, error))
    except Exception:
        return pickle.dumps((False, CompileError(f"a bug in edgec stopped a build:\n{traceback.format_exc(-3)}")))


def main() -> None:
    gc.set_threshold(100_000)  # a build makes millions of small objects and few cycles
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a user's rule may print
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        try:
            while True:
                requests.put(receive(sys.stdin.buffer))
        finally:  # the tuner has gone, perhaps by `kill -9`: stop at once, with any children
            os.killpg(os.getpid(), signal.SIGKILL)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        send(replies, answer(requests.get()))


if __name__ == "__main__":
    main()
