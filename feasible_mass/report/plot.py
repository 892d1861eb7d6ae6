"""Line and bar plots as SVG. Colours are attributes, so a page's style sheet can override them."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, floor, log10
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

from feasible_mass.core.errors import printable

INK = "#3d4652"
# Okabe and Ito's palette, which colour-blind readers can tell apart. Dashes back it up.
_COLOURS = ("#d55e00", "#0072b2", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_LONGEST_NAME = 52
_DASHES = ("7 4", "none", "2 4", "12 4 2 4", "12 5", "4 2")
_RULE = "#dfe3e8"
_WIDTH, _LEFT, _RIGHT, _PLOT_HEIGHT, _BELOW = 460, 52, 14, 210, 50
_LINE, _CHARACTER = 18, 6.6


class Mark(NamedTuple):
    label: str
    x: float
    y: float


@dataclass(frozen=True)
class Series:
    name: str
    style: int | None  # picks the colour and the dashes; None is grey and dotted, for a prediction
    values: Sequence[float]
    intervals: Sequence[Sequence[float]] = ()
    mark: Mark | None = None  # a labelled point, in a plot over steps


class Canvas:
    def __init__(self, title: str) -> None:
        self._svg = Element("svg", xmlns="http://www.w3.org/2000/svg", role="img")
        self._svg.attrib |= {"font-family": "Helvetica, Arial, sans-serif", "font-size": "12"}
        SubElement(self._svg, "title").text = printable(title)
        self.add("rect", "paper", width="100%", height="100%", fill="#fff")

    def add(self, tag: str, kind: str = "", **attributes: float | str) -> Element:
        written = {k: v if isinstance(v, str) else f"{v:g}" for k, v in attributes.items()}
        return SubElement(self._svg, tag, written | ({"class": kind} if kind else {}))

    def text(self, text: str, x: float, y: float, anchor: str = "middle") -> Element:
        element = self.add("text", x=x, y=y, fill=INK)
        element.set("text-anchor", anchor)
        element.text = text
        return element

    def finished(self, width: float, height: float) -> str:
        self._svg.set("viewBox", f"0 0 {width} {height}")
        return tostring(self._svg, encoding="unicode") + "\n"


def colour_of(style: int | None) -> str:
    return "#7a8594" if style is None else _COLOURS[style % len(_COLOURS)]


def short_name(name: str) -> str:
    """Cut a long name at its start, since runs differ at the end of their paths."""
    name = printable(name)
    return name if len(name) <= _LONGEST_NAME else "…" + name[1 - _LONGEST_NAME :]


class Plot(Canvas):
    def __init__(self, title: str, series: list[Series], x_title: str, y_title: str) -> None:
        super().__init__(title)
        self._series = series
        self._legend = self._legend_places()
        self._top = self._legend[-1][1] + _LINE + 4
        self._bottom = self._top + _PLOT_HEIGHT
        ends = [end for each in series for interval in each.intervals for end in interval]
        ends += [each.mark.y for each in series if each.mark]
        self._ticks = _ticks([0, *ends, *(value for each in series for value in each.values)])
        for tick in self._ticks:
            y = self._y(tick)
            self.add("line", "rule", x1=_LEFT, x2=_WIDTH - _RIGHT, y1=y, y2=y, stroke=_RULE)
            self.text(f"{tick:g}", _LEFT - 7, y + 4, "end")
        self.text(x_title, (_LEFT + _WIDTH - _RIGHT) / 2, self._bottom + 40)
        turned = self.text(y_title, -(self._top + self._bottom) / 2, 14)
        turned.set("transform", "rotate(-90)")

    def lines_over_steps(self, size: float = 1) -> str:
        """Return a line plot whose values lie at x = size, 2 * size, and so on."""
        ticks = _ticks([0, 5, *(size * len(each.values) for each in self._series)])
        unit = (_WIDTH - _LEFT - _RIGHT) / ticks[-1]
        for tick in ticks:
            self.text(f"{tick:g}", _LEFT + unit * tick, self._bottom + 18)
        places = [_LEFT + unit * size * at for at in range(1, int(ticks[-1] / size) + 1)]
        for each in self._series:
            if mark := each.mark:
                x, y, colour = _LEFT + unit * mark.x, self._y(mark.y), colour_of(each.style)
                self.add("path", "mark", d=f"M{x:g} {self._bottom}V{y:g}", stroke=colour)
                self.add("circle", "mark", cx=x, cy=y, r=4.5, fill=colour)
                is_left = mark.x < ticks[-1] / 2
                self.text(
                    mark.label, x + (8 if is_left else -8), y - 8, "start" if is_left else "end"
                )
        return self._lines([places] * len(self._series))

    def lines_over(self, classes: Sequence[str]) -> str:
        """Return a line plot. Its series are offset, so that no interval hides another."""
        middles = self._places(classes)
        barred = max(1, sum(bool(each.intervals) for each in self._series))
        gap = min(10, 60 / len(classes))
        shifts = (gap * (min(n, barred - 1) - (barred - 1) / 2) for n in range(len(self._series)))
        places = [[x + shift for x in middles] for shift in shifts]
        for each, own in zip(self._series, places, strict=True):
            for x, value, (low, high) in zip(own, each.values, each.intervals, strict=False):
                whisker = f"M{x - 4} {self._y(low)}h8m-4 0V{self._y(high)}m-4 0h8"
                self.add("path", d=whisker, fill="none", stroke=colour_of(each.style))
                self.add("circle", cx=x, cy=self._y(value), r=4.5, fill=colour_of(each.style))
        return self._lines(places)

    def bars_over(self, classes: Sequence[str]) -> str:
        places = self._places(classes)
        width = min(30, 0.8 * (places[1] - places[0]) / len(self._series))
        for index, (each, (left, top)) in enumerate(zip(self._series, self._legend, strict=True)):
            self._bar(each, left + 10, top - 10, 14, 12)
            for place, value in zip(places, each.values, strict=True):
                x, y = place + width * (index - len(self._series) / 2), self._y(value)
                self._bar(each, x + 0.05 * width, y, 0.9 * width, self._y(0) - y)
                if value >= 0.0001 and width > 18:
                    figure = f"{value:.0f}" if value >= 9.95 else f"{value:.{1 + (value >= 1)}g}"
                    self.text(figure, x + width / 2, y - 4).set("font-size", "10")
        return self._finished()

    def _bar(self, series: Series, x: float, y: float, width: float, height: float) -> None:
        """Every second series is pale with an outline, so that they also differ in greyscale."""
        colour = colour_of(series.style)
        bar = self.add("rect", x=x, y=y, width=width, height=height, fill=colour, stroke=colour)
        bar.set("fill-opacity", "1" if (series.style or 0) % 2 else "0.35")

    def _lines(self, places: list[list[float]]) -> str:
        for each, own, (left, top) in zip(self._series, places, self._legend, strict=True):
            points = (f"{x:.1f} {self._y(v)}" for x, v in zip(own, each.values, strict=False))
            path = f"M{left} {top - 4}h24M{'L'.join(points)}"
            line = self.add("path", d=path, fill="none", stroke=colour_of(each.style))
            dashes = "1 4" if each.style is None else _DASHES[each.style % len(_DASHES)]
            line.attrib |= {"stroke-width": "2", "stroke-dasharray": dashes}
            line.attrib |= {"stroke-linejoin": "round", "stroke-linecap": "round"}
        return self._finished()

    def _places(self, classes: Sequence[str]) -> list[float]:
        width = (_WIDTH - _LEFT - _RIGHT) / len(classes)
        places = [round(_LEFT + width * (index + 0.5), 1) for index in range(len(classes))]
        for name, x in zip(classes, places, strict=True):
            self.text(name, x, self._bottom + 18).set("font-size", "11")
        return places

    def _legend_places(self) -> list[tuple[float, float]]:
        places, x, y = [], float(_LEFT), 16.0
        for each in self._series:
            width = 44 + _CHARACTER * len(short_name(each.name))
            if x > _LEFT and x + width > _WIDTH:
                x, y = _LEFT, y + _LINE
            places.append((x, y))
            x += width
        return places

    def _finished(self) -> str:
        for each, (x, y) in zip(self._series, self._legend, strict=True):
            self.text(short_name(each.name), x + 30, y, "start")
        return self.finished(_WIDTH, self._bottom + _BELOW)

    def _y(self, value: float) -> float:
        low, high = self._ticks[0], self._ticks[-1]
        return round(self._bottom - _PLOT_HEIGHT * (value - low) / (high - low), 1)


def _ticks(values: Sequence[float]) -> list[float]:
    low, high = min(values), max(*values, min(values) + 0.001)
    unit = 10 ** floor(log10((high - low) / 5))
    step = next(unit * k for k in (1, 2, 5, 10) if (high - low) / (unit * k) <= 6)
    return [round(step * n, 9) for n in range(floor(low / step), ceil(high / step - 1e-9) + 1)]
