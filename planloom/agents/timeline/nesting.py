"""Putting spans inside one another, and in order, by their places on the tape.

A place is `node.step.index`, after the path of its child or subgraph: `step.3.0>0/think.2.0`. What a tool's
own code does has a `~` after its task's place.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from datetime import timedelta

from planloom.agents.timeline.spans import Span

_BELOW_A_TASK = re.compile(r"(?P<caller>.*\.-?\d+\.\d+~?)[>~][^/]*/|(?P<own>.*)~", re.DOTALL)
_IN_A_GRAPH = re.compile(r"(?P<path>.*\.-?\d+\.\d+~?[>~][^/]*/)?(?P<node>.*)\.-?\d+\.\d+", re.DOTALL)


def node_of(place: str) -> str:
    return found["node"] if (found := _IN_A_GRAPH.fullmatch(place.removesuffix("~"))) else place


def path_of(place: str) -> str:
    """Of the child, the subgraph or the tool that this place is in. Empty at the top."""
    if place.endswith("~"):
        return place
    return found["path"] or "" if (found := _IN_A_GRAPH.fullmatch(place)) else ""


def _caller_of(path: str) -> str:
    """The place from which it was called."""
    return found["caller"] or found["own"] if (found := _BELOW_A_TASK.fullmatch(path)) else ""


class Nest:
    def __init__(self) -> None:
        self._top = Span(kind="agent", title="")
        self._groups = {"": self._top}  # by path
        self._made_at = defaultdict[str, list[Span]](list)  # by place, until a call or a node takes them in
        self._paths: dict[Span, str] = {}  # of the groups
        self._times: dict[Span, float] = {}

    def add(self, span: Span, time: float, *, place: str = "", path: str = "", agent: str = "") -> Span:
        """At a task's `place`, or else anywhere in the child with this `path`. `time` is for ordering."""
        self._group(path_of(place) if place else path, agent, time).children.append(span)
        self._times[span] = time
        self._made_at[place].append(span)
        return span

    def path_of_agent(self, agent: str) -> str:
        """Of the latest child with this name."""
        return next((path for path, group in reversed(self._groups.items()) if group.title == agent), "")

    def take_in_work(self, call: Span, place: str, *, in_its_code: bool) -> None:
        """What a tool's own code did goes inside its call; and a call of an agent is one span with that."""
        for group in [s for s in self._made_at[place] if s in self._paths]:
            how = self._paths[group].removeprefix(place)
            if how != "~" if in_its_code else not how.startswith(">"):
                continue
            self._move([group], place, None)
            call.children += group.children
            call.kind = call.kind if in_its_code else "agent"
            self._times[call] = min(self._times[call], self._times[group])
            self._close(self._paths[group])

    def take_in(self, parent: Span, place: str, *, after: Span | None = None) -> None:
        """All that has been done at this place, or all since `after`."""
        made = [span for span in self._made_at[place] if span is not parent]
        self._move(made[made.index(after) + 1 :] if after in made else made, place, parent)

    def end_node(self, node: Span, place: str) -> None:
        """If it failed, its next try is at the same place, and is a span of its own."""
        self.take_in(node, place)
        del self._made_at[place]
        if node.went_wrong:
            self._close(f"{place}>")
            self._close(f"{place}~")

    def spans(self) -> list[Span]:
        self._finish(self._top)
        return self._top.children

    def _close(self, path: str) -> None:
        """The next call in the same task may use this path again."""
        for below in [each for each in self._groups if each.startswith(path)]:
            del self._groups[below]
        for place in [each for each in self._made_at if each.startswith(path)]:
            del self._made_at[place]

    def _move(self, spans: Iterable[Span], place: str, parent: Span | None) -> None:
        for span in spans:
            self._made_at[place].remove(span)
            self._groups[path_of(place)].children.remove(span)
            if parent:
                parent.children.append(span)
                self._times[parent] = min(self._times[parent], self._times[span])

    def _group(self, path: str, agent: str, time: float) -> Span:
        if path not in self._groups:
            self._groups[path] = group = self.add(Span(kind="agent", title=""), time, place=_caller_of(path))
            self._paths[group] = path
        group = self._groups[path]
        group.title = group.title or (agent if path else "")
        return group

    def _finish(self, span: Span, agent: str = "") -> None:
        for group in [child for child in span.children if self._paths.get(child, "").endswith("~")]:
            if group.children and all(each.kind == "wait" for each in group.children):
                span.children.remove(group)  # its tool is asleep, and has a span of its own
                span.children += group.children
        if span.kind != "request":  # whose decisions come in order
            span.children.sort(key=self._times.__getitem__)
        if span in self._paths and span.title in ("", agent):  # no child, but a graph or a tool's code
            span.kind, span.title = "node", node_of(_caller_of(self._paths[span]))
        for child in span.children:
            self._finish(child, span.title if span.kind == "agent" else agent)
            span.input_tokens += child.input_tokens
            span.output_tokens += child.output_tokens
            span.usd += child.usd
        match span.kind, span.children:
            case "node", [Span(kind="node") as only] if only in self._paths and only.title == span.title:
                span.children = only.children  # the node is a subgraph, which is not named twice
        if span.children and span.kind != "request":
            _cover_children(span)
        if span in self._paths:
            open_ended = (
                c.status for c in span.children if c.status in ("under way", "waiting", "unfinished")
            )
            span.status = next(open_ended, "ok")


def _cover_children(span: Span) -> None:
    timed = [(each.started_at, each.seconds or 0) for each in (span, *span.children) if each.started_at]
    if timed:
        span.started_at = start = min(began for began, _ in timed)
        span.seconds = (max(began + timedelta(seconds=took) for began, took in timed) - start).total_seconds()
