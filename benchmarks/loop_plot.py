"""The loop benchmark's plot."""

from pathlib import Path
from typing import Literal

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator

from benchmarks.loop_cases import FORMS, Figures

COLOURS = dict(zip(FORMS, ("tab:red", "tab:orange", "tab:blue"), strict=True))
LINES: dict[str, Literal["-", ":"]] = {"mAP": "-", "recall": ":"}
PANELS = {
    "Graph nodes": lambda row: row["nodes"],
    "Trace and first call (s)": lambda row: row["trace"] + row["first_call"],
    "Later batches of 32 (ms)": lambda row: row["steady"][1] * 1000,
}


def plot(rows: list[Figures], path: Path) -> None:
    """Draws the single metrics' finished cases on log scales, and names the ones that hit a cap."""
    drawn = [row for row in rows if row["subject"] in LINES]
    figure = Figure(figsize=(11, 3.8), layout="constrained")
    panels = figure.subplots(1, len(PANELS), sharex=True)
    for axes, title in zip(panels, PANELS, strict=True):
        _draw_panel(axes, title, drawn)
    for row in rows:
        if row["subject"] == "resnet" and "nodes" in row:
            panels[0].axhline(row["nodes"], color="grey", linewidth=0.8, linestyle="--")
            across = panels[0].get_yaxis_transform()
            panels[0].text(0.98, row["nodes"], "ResNet-50", transform=across, ha="right", va="bottom", color="grey")

    handles = [Line2D([], [], color=colour, marker="o", label=form) for form, colour in COLOURS.items()]
    subjects = dict.fromkeys(row["subject"] for row in drawn)
    handles += [Line2D([], [], color="black", linestyle=LINES[subject], label=subject) for subject in subjects]
    figure.legend(handles=handles, loc="outside upper center", ncols=len(handles), frameon=False)
    if capped := [_cap_note(row) for row in drawn if "stopped" in row]:
        figure.supxlabel("Not drawn: " + "; ".join(capped), fontsize="small", wrap=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)


def _draw_panel(axes: Axes, title: str, rows: list[Figures]) -> None:
    finished = [row for row in rows if "stopped" not in row]
    for subject, line in LINES.items():
        for form, colour in COLOURS.items():
            points = [row for row in finished if (row["subject"], row["form"]) == (subject, form)]
            x, y = [row["classes"] for row in points], [PANELS[title](row) for row in points]
            axes.plot(x, y, linestyle=line, color=colour, marker="o", markersize=4)
    classes = sorted({row["classes"] for row in rows})
    axes.set(title=title, xlabel="Classes", xscale="log", yscale="log")
    axes.set_xticks(classes, [f"{count:,}" for count in classes])
    axes.set_xticks([], minor=True)
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
    axes.yaxis.set_major_formatter("{x:,g}")
    axes.yaxis.set_minor_formatter("")
    axes.grid(alpha=0.3)


def _cap_note(row: Figures) -> str:
    return f"{row['subject']}, {row['form']}, {row['classes']:,} classes {row['stopped']}"
