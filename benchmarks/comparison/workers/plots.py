"""Draws the plots into the folder that is named, from the series on standard input."""

import json
import sys
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, PercentFormatter

COLOURS = {
    "search": "#0072b2",
    "nl2flow": "#56b4e9",
    "ibm": "#d55e00",
    "ibm-whole-catalog": "#e69f00",
    "nearest-name": "#009e73",
}
Series = dict[str, Any]


def time_plot(series: Series) -> Figure:
    figure = Figure(figsize=(9, 4.4), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    _times(left, series["tools"], "Tools in the catalog", "5 steps, one tool's name misspelt")
    _times(right, series["steps"], "Steps in the sequence", "100 tools, a parameter misspelt in every fifth step")
    left.set_ylabel("CPU time for one repair")
    left.yaxis.set_major_formatter(FuncFormatter(lambda time, _: f"{time:g} s" if time >= 1 else f"{time * 1e3:g} ms"))
    keys = [Line2D([], [], color=COLOURS[system], marker="o", label=name) for system, name in series["names"].items()]
    for marker, label in (("o", "not restored"), ("x", f"stopped at {series['deadline']} s")):
        keys.append(Line2D([], [], color="grey", marker=marker, markerfacecolor="white", linestyle="", label=label))
    figure.legend(handles=keys, loc="outside lower center", ncols=4, frameon=False, fontsize=9)
    return figure


def coverage_plot(series: Series) -> Figure:
    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axes = figure.subplots()
    for system, points in series["coverage"].items():
        colour, default = COLOURS[system], points[0]
        ordered = sorted(points, key=lambda point: (point["coverage"], point["harm"]))
        line = ([point[key] for point in ordered] for key in ("coverage", "harm"))
        axes.plot(*line, color=colour, marker="o", markersize=4, linewidth=1, clip_on=False)
        name = series["names"][system]
        axes.plot(default["coverage"], default["harm"], "o", color=colour, markersize=9, label=name, clip_on=False)
        for point in points[1:]:
            place = point["coverage"], point["harm"]
            axes.annotate(point["setting"], place, (-4, 5), textcoords="offset points", ha="right", fontsize=8)
    axes.set(xlim=(0, 100), ylim=(0, None), xlabel="Coverage: restored hands-free", ylabel="Harmed")
    axes.xaxis.set_major_formatter(PercentFormatter(decimals=0))
    axes.yaxis.set_major_formatter(PercentFormatter(decimals=0))
    axes.yaxis.get_major_locator().set_params(integer=True)
    figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize=9)
    _tidy(axes)
    return figure


def _times(axes: Axes, curves: Series, across: str, title: str) -> None:
    for system, points in curves.items():
        colour = COLOURS[system]
        axes.loglog([point["size"] for point in points], [point["seconds"] for point in points], color=colour)
        for point in points:
            marker = "x" if point["outcome"] == "timed-out" else "o"
            face = colour if point["outcome"] == "hands-free" else "white"
            axes.plot(point["size"], point["seconds"], marker, color=colour, markerfacecolor=face)
    axes.set_xlabel(across)
    axes.set_title(title, fontsize=10)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda size, _: f"{size:,.0f}"))
    _tidy(axes)


def _tidy(axes: Axes) -> None:
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)


if __name__ == "__main__":
    given, folder = json.load(sys.stdin), Path(sys.argv[1])
    time_plot(given).savefig(folder / "time.png", dpi=110)
    coverage_plot(given).savefig(folder / "coverage.png", dpi=110)
