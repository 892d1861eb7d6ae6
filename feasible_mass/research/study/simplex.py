"""Geodesics on the simplex of three classes of tokens, as SVG."""

from typing import NamedTuple

import torch
from torch import Tensor

from feasible_mass.engine.geometry import slerp
from feasible_mass.report.canvas import INK, Canvas, colour_of, short_name

_CORNERS = torch.tensor([[40.0, 360.0], [420.0, 360.0], [230.0, 31.0]], dtype=torch.float64)
_POINTS = 24  # on a geodesic


class Move(NamedTuple):
    free: Tensor
    constrained: Tensor


def simplex_figure(moves: list[tuple[Move, Move]], names: list[str]) -> str:
    """Return the figure. Each pair of moves is one step, of the base and of the tuned model."""
    canvas = Canvas("How the mask and tuning move a step's distribution")
    corners = " ".join(f"{x:g},{y:g}" for x, y in _CORNERS.tolist())
    canvas.add("polygon", points=corners, fill="none", stroke=INK)
    canvas.text("forbidden tokens", 230, 22)
    canvas.text("the reference's token", 20, 380, "start")
    canvas.text("other allowed tokens", 440, 380, "end")
    for pair in moves:
        _geodesic(canvas, pair[0].free, pair[1].free, None)
        for style, move in enumerate(pair):
            _geodesic(canvas, *move, style)
            x, y = (move.free @ _CORNERS).tolist()
            _mark(canvas, x, y, style)
    for style, name in enumerate(names):
        _mark(canvas, 26, 400 + 18 * style, style)
        canvas.text(
            f"{short_name(name)}, and its way under the mask", 38, 404 + 18 * style, "start"
        )
    canvas.text("Dotted: the geodesic from the one to the other", 38, 440, "start")
    return canvas.finished(460, 452)


def _mark(canvas: Canvas, x: float, y: float, style: int) -> None:
    colour = colour_of(style)
    canvas.add("circle", cx=x, cy=y, r=4, stroke=colour, fill=colour if style else "#fff")


def _geodesic(canvas: Canvas, start: Tensor, end: Tensor, style: int | None) -> None:
    places = (slerp(start, end, n / _POINTS) @ _CORNERS for n in range(_POINTS + 1))
    points = " ".join(f"{x:.1f},{y:.1f}" for x, y in map(Tensor.tolist, places))
    line = canvas.add("polyline", points=points, fill="none", stroke=colour_of(style))
    line.set("stroke-dasharray", "2 3" if style is None else "none")
