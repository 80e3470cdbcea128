"""Prints a model's longest path with several threads, as a share of its instructions on one thread.

The longest path is the code outside parallel loops plus the largest task of each loop. The counts are exact.
"""

import argparse
from pathlib import Path

from ruler.libraries import longest_path, serial_instructions
from ruler.timing import CORES

import edgec


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--target", choices=CORES, default="cortex-a76")
    parser.add_argument("--threads", type=int, choices=range(2, 9), default=4)
    parser.add_argument("--size", type=int, default=16, help="for sizes that the call chooses, such as a prompt's")
    args = parser.parse_args()
    serial = serial_instructions(edgec.compile(args.model, args.target, name="net"), args.size)
    path = longest_path(edgec.compile(args.model, args.target, name="net", threads=args.threads), args.size)
    print(f"{args.model.stem} on {args.target}: {serial:,} instructions on one thread")
    print(f"longest path with {args.threads} threads: {path:,} ({path / serial:.1%})")


if __name__ == "__main__":
    main()
