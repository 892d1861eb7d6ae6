"""An SVG picture. Colours are attributes, which a page's style sheet may override."""

from xml.etree.ElementTree import Element, SubElement, tostring

from feasible_mass.core.errors import printable

INK = "#3d4652"
# Okabe and Ito's, which colour-blind readers can tell apart. Dashes and hatching back them up.
_COLOURS = ("#d55e00", "#0072b2", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_LONGEST_NAME = 52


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
