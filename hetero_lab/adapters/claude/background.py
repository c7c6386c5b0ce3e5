"""Background tasks, whose output starts turns that no tool result explains."""

from dataclasses import dataclass
from typing import Any

from hetero_lab.values import Object


@dataclass
class _Task:
    source: Object
    reports_completion: bool
    callbacks: int = 0


class BackgroundTasks:
    def __init__(self) -> None:
        self.live: dict[Any, _Task] = {}
        self.ended: _Task | None = None

    def start(self, task_id: Any, call_id: Any, tool: Any, *, reports_completion: bool) -> None:
        source = {"sourceToolCallId": call_id, "sourceToolName": tool}
        self.live[task_id] = _Task(source, reports_completion)

    def end(self, task_id: Any) -> None:
        task = self.live.pop(task_id, None)
        if task and (task.callbacks or task.reports_completion):
            self.ended = task

    def signal(self, *, after_result: bool) -> Object | None:
        """What set off the turn that is starting, if it was a task."""
        if self.live and not after_result:
            task = next(reversed(self.live.values()))
            task.callbacks += 1
            return {"type": "tool-stdout", "sequence": task.callbacks, **task.source}
        ended, self.ended = self.ended, None
        return {"type": "task-completion", **ended.source} if ended else None
