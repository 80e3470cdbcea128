"""Draws speed ratios as an SVG bar chart."""

import math
from collections.abc import Mapping
from html import escape

COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7")  # safe for colour-blind readers
LEFT, PLOT, TOP, BAR, GAP = 250, 480, 64, 14, 12


def draw_chart(ratios: Mapping[str, Mapping[str, float]]) -> str:
    """`ratios[model][core]` is the peer's cycles over edgec's."""
    cores = list(dict.fromkeys(core for row in ratios.values() for core in row))
    most = math.ceil(max(ratio for row in ratios.values() for ratio in row.values()))
    band = len(cores) * BAR + GAP
    width, bottom = LEFT + PLOT + 50, TOP + band * len(ratios)
    title = "Times faster than the peer (estimated cycles, one thread)"
    shapes = [f"<title>{title}</title>", '<rect width="100%" height="100%" fill="white"/>']

    def text(x: float, y: float, words: str, anchor: str = "start") -> None:
        shapes.append(f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(words)}</text>')

    def bar(x: float, y: float, length: float, core: str) -> None:
        colour = COLOURS[cores.index(core) % len(COLOURS)]
        shapes.append(f'<rect x="{x}" y="{y}" width="{length:.1f}" height="{BAR - 2}" fill="{colour}"/>')

    text(LEFT, 20, title)
    for index, core in enumerate(cores):
        bar(LEFT + index * 120, 32, BAR, core)
        text(LEFT + index * 120 + BAR + 5, 42, core)
    for tick in range(most + 1):
        x, colour = LEFT + PLOT * tick / most, "#333" if tick == 1 else "#ddd"
        shapes.append(f'<path d="M{x:.1f} {TOP - GAP / 2}V{bottom}" stroke="{colour}"/>')
        text(x, bottom + 16, "1 (the peer)" if tick == 1 else str(tick), "middle")
    for position, (model, row) in enumerate(ratios.items()):
        top = TOP + position * band
        text(LEFT - 8, top + (band - GAP) / 2 + 3, model, "end")
        for core, ratio in row.items():
            y = top + cores.index(core) * BAR
            bar(LEFT, y, PLOT * ratio / most, core)
            text(LEFT + PLOT * ratio / most + 4, y + BAR - 4, f"{ratio:.2f}")
    frame = f'xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom + 28}" role="img"'
    return "\n".join([f'<svg {frame} font-family="sans-serif" font-size="12">', *shapes, "</svg>", ""])
