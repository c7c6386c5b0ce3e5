"""The unified events that the app really produced."""

from dataclasses import dataclass, field

from hetero_lab._util.errors import TraceError
from hetero_lab._util.values import Object, as_count, as_object, objects_in
from hetero_lab.sources.app_output import objects_of


@dataclass
class Dump:
    path: str
    events: list[Object] = field(default_factory=list)
    # Older dumps hold each parsed raw line, with the positions of its events.
    raw_lines: list[tuple[object, range]] = field(default_factory=list)

    def add(self, event: Object) -> None:
        if isinstance(event.get("type"), str):
            step, data = as_count(event.get("stepIndex")), as_object(event.get("data"))
            self.events.append({"type": event["type"], "stepIndex": step, "data": data})


def read_dump(path: str) -> Dump:
    """Either shape of `window.__HETERO_AGENT_TRACE`, or the output of `lh hetero exec`."""
    dump = Dump(path)
    for value in objects_of(path, may_end_torn=True):  # the app may have been stopped
        if "adaptedEvents" in value:
            first = len(dump.events)
            for event in objects_in(value["adaptedEvents"]):
                dump.add(event)
            dump.raw_lines.append((value.get("rawLine"), range(first, len(dump.events))))
        elif "data" in value or "stepIndex" in value:
            dump.add(value)
        elif "type" not in value:
            dump.add(as_object(value.get("event")))
    if not dump.events and not dump.raw_lines:
        raise TraceError(
            f"{path}: holds no unified events. Expected window.__HETERO_AGENT_TRACE saved as "
            "JSON, or the output of `lh hetero exec`."
        )
    return dump
