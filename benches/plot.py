"""Plot the files that `compare --json` writes, one panel for each. Usage: plot.py PICTURE FILE..."""

import json
import statistics
import sys
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure


def size_label(size: int) -> str:
    unit = min((size.bit_length() - 1) // 10, 3)
    return f"{size / 1024**unit:g} {['B', 'KiB', 'MiB', 'GiB'][unit]}"


def mean_ratio(rows: list[dict[str, Any]], library: str, size: int) -> float:
    """A library's time over gxcl's at one size, as the geometric mean over the operations."""
    return statistics.geometric_mean(row["over_gxcl"][library] for row in rows if row["bytes"] == size)


def main() -> None:
    runs = [json.loads(Path(name).read_text()) for name in sys.argv[2:]]
    figure = Figure(figsize=(4.8 * len(runs), 3.8), layout="constrained")
    panels = figure.subplots(1, len(runs), squeeze=False)[0]
    for run, panel in zip(runs, panels, strict=True):
        sizes = sorted({row["bytes"] for row in run["rows"]})
        for name in run["rows"][0]["over_gxcl"]:
            if name == "bare loop":
                continue
            ratios = [mean_ratio(run["rows"], name, size) for size in sizes]
            style = {"color": "black", "linewidth": 2} if name == "gxcl" else {"marker": "o", "markersize": 4}
            panel.plot(range(len(sizes)), ratios, label=name, **style)
        panel.set_yscale("log")
        panel.set_yticks([1, 2, 3, 5, 10, 20], ["1×", "2×", "3×", "5×", "10×", "20×"])
        panel.set_yticks([], minor=True)
        panel.set_ylim(0.8, 20)
        panel.set_xticks(range(len(sizes)), list(map(size_label, sizes)))
        panel.set_title(f"{'TCP over loopback' if run['tcp'] else 'Shared memory'}, {run['ranks']} ranks")
        panel.grid(axis="y", alpha=0.3)
    panels[0].set_ylabel("time over gxcl's (lower is faster)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=6, frameon=False)
    figure.savefig(sys.argv[1], dpi=100)


if __name__ == "__main__":
    main()
