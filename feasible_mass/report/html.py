"""A page in one piece: its template, with the style sheets and scripts that it names inside."""

from base64 import b64encode
from hashlib import sha256
from importlib.resources import files
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from feasible_mass.core.errors import printable

Payload = dict[str, object]  # goes to a page's script as JSON, and is never read in Python

_SHARED = "feasible_mass.report"


def render(package: str, name: str, scripts: list[str], may_fetch: bool, **values: Any) -> str:
    """Return a page from `package`'s assets. Its policy lets only the named scripts run."""
    style = _asset(_SHARED, "theme.css") + _asset(package, f"{name}.css")
    script = _asset(_SHARED, "dom.js") + "".join(_asset(package, each) for each in scripts)
    digest = b64encode(sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; script-src 'sha256-{digest}'; style-src 'unsafe-inline'"
    policy += "; img-src data:; base-uri 'none'; form-action 'none'"
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(each, "assets") for each in (package, _SHARED)]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["printable"] = printable
    return environment.get_template(f"{name}.html").render(
        policy=policy + "; connect-src 'self'" * may_fetch,
        style=Markup(style),
        script=Markup(script),
        **values,
    )


def _asset(package: str, name: str) -> str:
    return (files(package) / "assets" / name).read_text(encoding="utf-8")
