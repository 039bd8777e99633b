"""Reads a Matplotlib figure back into data, in the form of the SDK's `Chart` classes."""

import math
import re
from typing import Any

from matplotlib.collections import PathCollection
from matplotlib.container import BarContainer
from matplotlib.dates import ConciseDateConverter, DateConverter, num2date
from matplotlib.patches import Wedge

Json = dict[str, Any]


def finite(value: Any) -> float | None:
    """JSON has no form for NaN or infinity."""
    return float(value) if math.isfinite(value) else None


def label_of(artist: Any, fallback: str) -> str:
    """Matplotlib gives an artist with no label one that begins with `_`."""
    label: str = artist.get_label() or "_"
    return fallback if label.startswith("_") else label


def scale_of(axis: Any) -> str:
    converter = axis.get_converter()
    if isinstance(converter, DateConverter | ConciseDateConverter) or "Date" in type(converter).__name__:
        return "datetime"
    return "categorical" if "Category" in type(converter).__name__ else str(axis.get_scale())


def values_on(axis: Any, numbers: Any) -> list[Any]:
    """Positions on an axis, as the dates or the categories that they stand for."""
    match scale_of(axis):
        case "datetime":
            return [num2date(number).isoformat() if math.isfinite(number) else None for number in numbers]
        case "categorical":
            return list(axis.get_major_formatter().format_ticks(numbers))
    return [finite(number) for number in numbers]


def axis_labels(axes: Any) -> Json:
    """A label such as `Time (s)` has its unit in brackets."""
    described: Json = {}
    for name, label in [("x", axes.get_xlabel()), ("y", axes.get_ylabel())]:
        unit = re.search(r"[(\[]([^()\[\]]+)[)\]]\s*$", label)
        described |= {f"{name}_label": label or None, f"{name}_unit": unit and unit[1]}
    return described


def points(axes: Any, kind: str, series: list[tuple[Any, Any]]) -> Json:
    """`series` has each artist with its array of points."""
    chart = {"type": kind, "elements": [], **axis_labels(axes)}
    for index, (artist, xy) in enumerate(series):
        pairs = zip(values_on(axes.xaxis, xy[:, 0]), values_on(axes.yaxis, xy[:, 1]), strict=True)
        chart["elements"].append({"label": label_of(artist, f"Series {index}"), "points": list(pairs)})
    for name, axis in [("x", axes.xaxis), ("y", axes.yaxis)]:
        chart[f"{name}_scale"] = scale_of(axis)
        chart[f"{name}_ticks"] = values_on(axis, axis.get_ticklocs())
        chart[f"{name}_tick_labels"] = [label.get_text() for label in axis.get_ticklabels()]
    return chart


def bars(axes: Any, groups: list[Any]) -> Json:
    elements = []
    for index, group in enumerate(groups):
        is_upright = group.orientation == "vertical"
        axis = axes.xaxis if is_upright else axes.yaxis
        ticks = list(zip(axis.get_ticklocs(), [label.get_text() for label in axis.get_ticklabels()], strict=True))
        for bar, value in zip(group.patches, group.datavalues, strict=True):
            middle = bar.get_center()[0 if is_upright else 1]
            # Bars that are side by side share the nearest tick. A bar with no tick near it goes by its place.
            distance, text = min(((abs(at - middle), text) for at, text in ticks), default=(math.inf, ""))
            label = text if distance < 0.5 else f"{middle:g}"
            elements.append({"label": label, "group": label_of(group, f"Group {index}"), "value": finite(value)})
    return {"type": "bar", "elements": elements, **axis_labels(axes)}


def pie(wedges: list[Any]) -> Json:
    elements = [{"label": it.get_label(), "angle": float(it.theta2 - it.theta1), "radius": it.r} for it in wedges]
    return {"type": "pie", "elements": elements}


def of_axes(axes: Any) -> Json:
    wedges = [patch for patch in axes.patches if isinstance(patch, Wedge)]
    groups = [container for container in axes.containers if isinstance(container, BarContainer)]
    dots = [(it, it.get_offsets()) for it in axes.collections if isinstance(it, PathCollection)]
    # A line across the whole plot, as from `axhline`, is not data.
    lines = [(line, line.get_xydata()) for line in axes.lines if line.get_transform() == axes.transData]
    # A box plot is drawn as many lines, which it keeps out of the legend.
    is_box_plot = any(line.get_label() == "_nolegend_" for line, _ in lines)
    if wedges:
        chart = pie(wedges)
    elif groups:
        chart = bars(axes, groups)
    elif dots:
        chart = points(axes, "scatter", dots)
    elif lines and not is_box_plot:
        chart = points(axes, "line", lines)
    else:
        chart = {"type": "unknown", "elements": []}
    return {"title": axes.get_title() or None, **chart}


def describe(figure: Any) -> Json | None:
    charts = [of_axes(axes) for axes in figure.axes if axes.get_label() != "<colorbar>"]
    if len(charts) > 1:
        return {"type": "superchart", "title": figure.get_suptitle() or None, "elements": charts}
    return charts[0] if charts else None
