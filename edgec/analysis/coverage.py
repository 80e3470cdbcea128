"""Whether elements are written before they are read."""

from __future__ import annotations

from collections.abc import Sequence

from edgec.analysis.conflicts import Touch
from edgec.analysis.exact import exposed_read
from edgec.analysis.sites import Access, Site, uses_by_buffer
from edgec.ir.expr import Buffer, Const, Expr, Var

MAY_READ_UNDEFINED = "may_read_undefined"  # a block's annotation: what it makes of such elements is never used


def filled_box(site: Site, depth: int) -> list[tuple[int, int]] | None:
    """The half-open box that a store fills in each iteration of the first `depth` loops, if its loops are plain.

    Each element is then written in the first iteration that has these indices.
    """
    context, starts = site.context, site.context.starts or ()
    own: dict[Expr, tuple[int, int]] = {}
    for level in context.levels[depth:]:
        if (
            not (isinstance(level.start, Const) and isinstance(level.stop, Const))
            or level.start.value >= level.stop.value
        ):
            return None
        own[level.var] = level.start.value, level.stop.value
    if any(test not in starts for test in context.conditions):
        return None
    for var, start in (test.args for test in starts):
        if var not in own or var in site.write.indices or Const(own[var][0]) is not start:
            return None
    variables = [index for index in site.write.indices if not isinstance(index, Const)]
    if len(set(variables)) < len(variables) or not all(isinstance(index, Var) and index in own for index in variables):
        return None
    return [(index.value, index.value + 1) if isinstance(index, Const) else own[index] for index in site.write.indices]


def _plainly_covers(writer: Site, reader: Site, read: Access) -> bool:
    depth = writer.context.allocations.get(read.buffer, 0)
    if writer.serial >= reader.serial or filled_box(writer, depth) != [(0, size) for size in read.buffer.shape]:
        return False
    written_in, read_in = writer.context.levels[depth:], reader.context.levels[depth:]
    if written_in[:1] != read_in[:1] or not written_in:
        return True
    return read_in[: len(written_in)] == written_in and read.indices == writer.write.indices


def undefined_read(found: Sequence[Site], buffer: Buffer, readers: Sequence[Site]) -> Touch | None:
    """A read by one of `readers` that surely comes before any write to its element."""
    readers = [site for site in readers if MAY_READ_UNDEFINED not in site.block.annotations]
    uses = uses_by_buffer(found).get(buffer, [])
    writers = [site for site, access in uses if access.writes]
    reads = [(site, access) for site, access in uses if not access.writes and site in readers]
    doubtful = [use for use in reads if not any(_plainly_covers(writer, *use) for writer in writers)]
    if not doubtful:
        return None
    return exposed_read(found, buffer, 0, certain=True, reads=doubtful)
