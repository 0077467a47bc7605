"""Templates, in which all text is escaped and control characters are made visible."""

import base64
import hashlib
import json
from datetime import UTC, datetime
from importlib.resources import files
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader
from markupsafe import Markup

from planloom.pages.waterfall import timeline_rows
from planloom.plumbing.data import as_text, escape_controls, shorten
from planloom.plumbing.figures import cost, dollars, duration, percent


class InlineStyles(NamedTuple):
    text: Markup
    hash: str  # by which a content policy allows these styles and no others


def inline_styles(*names: str) -> InlineStyles:
    """Stylesheets from `static`, for a page that stands alone."""
    text = "".join((files("planloom.pages") / "static" / name).read_text("utf-8") for name in names)
    digest = base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
    return InlineStyles(Markup(text), f"sha256-{digest}")


def _pretty(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)


def _ago(moment: datetime) -> str:
    seconds = (datetime.now(UTC) - moment).total_seconds()
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if count := int(abs(seconds) // size):
            return f"{count} {unit} ago" if seconds > 0 else f"in {count} {unit}"
    return "just now" if seconds > -1 else "in under a minute"


TEMPLATES = Environment(
    loader=PackageLoader("planloom.pages"),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: (
        escape_controls(value) if isinstance(value, str) and not isinstance(value, Markup) else value
    ),
)
TEMPLATES.filters |= {
    "pretty": _pretty,
    "one_line": as_text,
    "ago": _ago,
    "shorten": shorten,
    "cost": cost,
    "dollars": dollars,
    "percent": percent,
    "duration": duration,
    "timeline_rows": timeline_rows,
}
