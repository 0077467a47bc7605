"""Building HTML as a tree, so that no text can become markup."""

from xml.etree.ElementTree import Element

from planloom.plumbing.data import escape_controls


def tag(name: str, /, *content: Element | str, **attributes: object) -> Element:
    """In an attribute's name, `_` stands for `-`, and a last one is dropped."""
    element = Element(
        name, {key.rstrip("_").replace("_", "-"): str(value) for key, value in attributes.items()}
    )
    for part in content:
        if isinstance(part, Element):
            element.append(part)
        elif len(element):
            element[-1].tail = (element[-1].tail or "") + escape_controls(part)
        else:
            element.text = (element.text or "") + escape_controls(part)
    return element
