"""Draw the README's picture from the files that `compare --json` and `llama-cpp --json` write."""

import argparse
import json
import statistics
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

Run = dict[str, Any]

GXCL_COLOUR = "black"
# These are the contenders of benches/llama-cpp that are drawn, each with its label and its colour.
LLAMA_CPP_BARS = {
    "gxcl, by tensors": ("gxcl", GXCL_COLOUR),
    "ggml-rpc, by tensors": ("ggml-rpc", "tab:cyan"),
    "one process, one host's cores": ("one host\nalone", "silver"),
}


def size_label(size: int) -> str:
    unit = min((size.bit_length() - 1) // 10, 3)
    return f"{size / 1024**unit:g}\n{['B', 'KiB', 'MiB', 'GiB'][unit]}"


def mean_ratio(rows: list[dict[str, Any]], library: str, size: int) -> float:
    """A library's time over gxcl's at one size, as the geometric mean over the operations."""
    return statistics.geometric_mean(row["over_gxcl"][library] for row in rows if row["bytes"] == size)


def draw_collectives(panel: Axes, run: Run) -> None:
    sizes = sorted({row["bytes"] for row in run["rows"]})
    for name in run["rows"][0]["over_gxcl"]:
        if name == "bare loop":
            continue
        ratios = [mean_ratio(run["rows"], name, size) for size in sizes]
        style: dict[str, Any] = {"marker": "o", "markersize": 4}
        if name == "gxcl":
            style = {"color": GXCL_COLOUR, "linewidth": 2}
        panel.plot(range(len(sizes)), ratios, label=name, **style)
    ticks = [1, 2, 3, 5, 10, 20]
    panel.set_yscale("log")
    panel.set_yticks(ticks, [f"{tick}×" for tick in ticks])
    panel.set_yticks([], minor=True)
    panel.set_ylim(0.8, ticks[-1])
    panel.set_ylabel("time over gxcl's (lower is faster)")
    panel.set_xticks(range(len(sizes)), list(map(size_label, sizes)))
    panel.set_title(f"{'TCP over loopback' if run['tcp'] else 'Shared memory'}, {run['ranks']} ranks")
    panel.grid(axis="y", alpha=0.3)


def draw_tokens(panel: Axes, run: Run) -> None:
    for name, (label, colour) in LLAMA_CPP_BARS.items():
        if name not in run["tokens_per_second"]:
            continue
        bar = panel.bar(label, run["tokens_per_second"][name]["generation"], color=colour)
        panel.bar_label(bar, fmt="%.1f")
    panel.margins(y=0.1)
    panel.set_ylabel("tokens a second (higher is faster)")
    panel.set_title(f"llama.cpp, {run['ranks']} hosts")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", type=Path)
    parser.add_argument("results", type=Path, nargs="+", help="each file becomes a panel")
    args = parser.parse_args()
    runs = [json.loads(path.read_text()) for path in args.results]
    figure = Figure(figsize=(3.6 * len(runs), 3.9), layout="constrained")
    panels = figure.subplots(1, len(runs), squeeze=False)[0]
    for run, panel in zip(runs, panels, strict=True):
        if "tokens_per_second" in run:
            draw_tokens(panel, run)
        else:
            draw_collectives(panel, run)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower left", ncols=6, frameon=False)
    figure.savefig(args.picture, dpi=100)


if __name__ == "__main__":
    main()
