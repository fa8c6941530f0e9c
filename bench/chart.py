"""Draws the time of a product against its size, from the JSON of `./run bench chart`.

It needs matplotlib, which nothing else here does.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from cases import Cases

# These stand out on white and on black. The markers tell the lines apart without colour.
INK = "#7d8590"
LINES = [
    ("NumPy", "the local CPU (NumPy)", "#d55e00", "s"),
    ("TCP", "telemat, operands shipped over TCP", "#2f81f7", "o"),
    ("shared ring", "telemat, operands shipped through shared memory", "#b662c9", "^"),
    ("resident", "telemat, operands and result resident", "#009e73", "D"),
]
STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "telemat",
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "font.size": 11,
    "axes.spines.top": False,
    "axes.spines.right": False,
    **dict.fromkeys(
        ["text.color", "axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color"], INK
    ),
}


def seconds_by_side(cases: Cases, line: str) -> dict[int, float]:
    named = ((name.rpartition(" "), figures) for name, figures in cases.items())
    return {int(side): it["median_ms"] / 1e3 for (kind, _, side), it in named if kind == line}


def duration(seconds: float, _position: object = None) -> str:
    unit, size = (
        ("s", 1) if seconds >= 0.999 else ("ms", 1e-3) if seconds >= 999e-6 else ("µs", 1e-6)
    )
    return f"{seconds / size:g} {unit}"


def draw(row: Any, output: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update(STYLE)
    figure = Figure(figsize=(8, 5), layout="constrained")
    axes = figure.subplots()
    axes.set_xscale("log", base=2)
    axes.set_yscale("log")
    for line, label, colour, marker in LINES:
        points = seconds_by_side(row["cases"] | row["baselines"], line)
        if not points:
            sys.exit(f"the row has no figures for {label}")
        sides = list(points)
        axes.plot(sides, list(points.values()), label=label, color=colour, marker=marker, ms=5)
    axes.set_xticks(sides, [str(side) for side in sides])
    axes.yaxis.set_major_formatter(duration)
    axes.minorticks_off()
    axes.grid(color=INK, alpha=0.25)
    axes.set_xlabel("n, in a product of two n × n float32 matrices")
    axes.set_ylabel("median time at the caller")
    machine = row["machine"]
    title = (
        f"{machine['device']}, over loopback\n{machine['cores']} cores of {machine['processor']}"
    )
    axes.set_title(title, fontsize=11)
    figure.legend(frameon=False, loc="outside lower center", ncols=2, fontsize=10)
    figure.savefig(output, transparent=True, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path, help="from ./run bench chart --json FILE")
    default = Path(__file__).resolve().parents[1] / "docs" / "when-to-use.svg"
    parser.add_argument("-o", "--output", type=Path, default=default)
    arguments = parser.parse_args()
    figures = json.loads(arguments.figures.read_text())
    if "chart" not in figures:
        sys.exit(f"{arguments.figures} has no row named chart")
    draw(figures["chart"], arguments.output)


if __name__ == "__main__":
    main()
