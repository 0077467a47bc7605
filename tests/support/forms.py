"""The inbox's pages over HTTP, read and sent as a browser with no scripts would."""

import json

from bs4 import BeautifulSoup
from fastapi.testclient import TestClient

from planloom.web import inbox_app


class Tab:
    def __init__(self, db, name="kim"):
        app = inbox_app(db, hosts=["testserver"], proxy_header="X-User")
        self.client = TestClient(app, headers={"X-User": name})

    def open(self, path):
        return self._show(self.client.get(path))

    def _show(self, response):
        self.response, self.page = response, BeautifulSoup(response.text, "html.parser")
        return self

    @property
    def text(self):
        return " ".join(self.page.main.text.split())

    def control(self, *labels):
        """The block of the field at these labels, from the top."""
        block = self.page.select_one("fieldset.top")
        for label in labels:
            [block] = [
                part
                for part in block.find_all(class_="control", recursive=False)
                if part.find(["legend", "label", "b"]).contents[0].strip() == label
            ]
        return block

    def type(self, text, *labels):
        write(self.control(*labels).find(["input", "textarea", "select"]), text)
        return self

    def press(self, label, **more):
        [button] = [b for b in self.page.find_all("button") if label in (b.text, b.get("aria-label"))]
        return self.submit(button, **more)

    def submit(self, button, /, **more):
        form = button.find_parent("form")
        fields = {each["name"]: value_of(each) for each in form.find_all(["input", "textarea", "select"])}
        if button.get("name"):
            fields[button["name"]] = button["value"]
        sent = {name: text.replace("\n", "\r\n") for name, text in (fields | more).items()}
        return self._show(self.client.post(form.get("action", self.response.url), data=sent))

    @property
    def faults(self):
        return [" ".join(item.text.split()) for item in self.page.select("[role=alert] li")]

    @property
    def changes(self):
        return [item.get_text(" ", strip=True) for item in self.page.select(".changes li")]

    @property
    def shown(self):
        """The arguments, from the text of the page."""
        return _read(self.page.select_one("#what > .fields, #what > .value"))


def write(field, text):
    field["data-typed"] = text


def value_of(field):
    if field.has_attr("data-typed"):
        return field["data-typed"]
    if field.name == "select":
        option = field.find("option", selected=True) or field.option
        return option.get("value", option.text)
    return field.text.removeprefix("\n") if field.name == "textarea" else field.get("value", "")


def _read(element):
    if element.name == "dl":
        rows = [(row.dt.span.text, row.dd.find()) for row in element.find_all("div", recursive=False)]
        return {name: _read(value) for name, value in rows if value.text != "Not given"}
    if element.name == "ol":
        return [_read(item.find()) for item in element.find_all("li", recursive=False)]
    return element.text if "string" in element["class"] else json.loads(element.text)
