"""What a person typed. A page that cannot take it yet carries it along, in the field `kept`."""

import json
from collections.abc import Mapping

from pydantic import TypeAdapter, ValidationError

from planloom.errors import DecisionError

RESTORE = "restore"  # the button that shows it again, and decides nothing
_FIELDS = TypeAdapter(dict[str, str])


def typed_in(form: Mapping[str, object]) -> dict[str, str]:
    fields = {name: str(value) for name, value in form.items()}
    if "kept" in fields:
        try:
            fields = _FIELDS.validate_json(fields["kept"]) | {"button": RESTORE}
        except ValidationError:
            raise DecisionError("What was kept of this form is damaged. Open the request again.") from None
    return {name: text.replace("\r\n", "\n") for name, text in fields.items()}  # browsers send CRLF


def to_keep(form: Mapping[str, object]) -> str:
    """Empty if nothing was typed."""
    if "kept" in form:
        return str(form["kept"])
    has_text = any(form.get(name) for name in ("message", "value", "draft"))
    return (
        json.dumps({name: str(value) for name, value in form.items() if name != "csrf"}) if has_text else ""
    )
