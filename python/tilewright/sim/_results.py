"""What a launch returns, and what it raises."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple


class Line(NamedTuple):
    """An instruction's place. `file` and `line` are `None` if the PTX has no `.loc`."""

    file: str | None
    line: int | None
    ptx_line: int


class LineCounters(NamedTuple):
    """The work of one source line."""

    at: Line
    instructions: int
    # The 32-byte sectors of global memory touched, and those of perfect coalescing.
    sectors: int
    ideal_sectors: int
    # The shared-memory wavefronts with no bank conflict, and those that conflicts add.
    ideal_passes: int
    extra_passes: int


@dataclasses.dataclass(frozen=True)
class Counters:
    """The work of a launch. `steps` counts warp instructions."""

    steps: int = 0
    tensor_core_instructions: int = 0
    global_read_bytes: int = 0
    global_written_bytes: int = 0
    shared_read_bytes: int = 0
    shared_written_bytes: int = 0
    lines: Sequence[LineCounters] = dataclasses.field(default=(), repr=False)
    # The opcodes that ran and may give other bits on a GPU.
    inexact: Sequence[tuple[Line, str]] = dataclasses.field(default=(), repr=False)

    @property
    def bank_conflicts(self) -> list[LineCounters]:
        """The lines with bank conflicts, worst first."""
        lines = [line for line in self.lines if line.extra_passes]
        return sorted(lines, key=lambda line: -line.extra_passes)

    @property
    def uncoalesced(self) -> list[LineCounters]:
        """The lines that touch more sectors than they need, worst first."""
        lines = [line for line in self.lines if line.sectors > line.ideal_sectors]
        return sorted(lines, key=lambda line: line.ideal_sectors - line.sectors)


class Finding(Exception):
    """A fault in a kernel. Its text reports all the launch's findings, with their source.

    `kind` is such as "race". `lines` holds the instruction at fault, and then any other
    that is involved. `findings` lists this finding, the likeliest root cause, and the rest.
    """

    __module__ = "tilewright.sim"
    kind: str
    message: str
    lines: list[Line]
    findings: list["Finding"]


def counters_of(fields: dict[str, Any]) -> Counters:
    fields["lines"] = [LineCounters(Line(*at), *rest) for at, rest in fields["lines"]]
    fields["inexact"] = [(Line(*at), opcode) for at, opcode in fields["inexact"]]
    return Counters(**fields)


def finding_of(report: str, faults: list[tuple[str, str, list[Any]]]) -> Finding:
    findings: list[Finding] = []
    for kind, message, lines in faults:
        finding = Finding(f"{kind}: {message}" if findings else report)
        finding.kind, finding.message, finding.findings = kind, message, findings
        finding.lines = [Line(*at) for at in lines]
        findings.append(finding)
    return findings[0]
