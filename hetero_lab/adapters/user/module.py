"""The user's adapter as a JavaScript or TypeScript module."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hetero_lab.adapters.contract import Crash
from hetero_lab.adapters.host import HostedSource, Instance, Order
from hetero_lab.adapters.javascript import iso_time, non_null
from hetero_lab.adapters.user.returned import add_returned, place
from hetero_lab.adapters.user.runner import Remote, Runner
from hetero_lab.values import Object


class ModuleSource(HostedSource):
    def __init__(self, module: Path) -> None:
        self.label = module.name
        self._runner = Runner(module)

    def instance(self, order: Order) -> Instance | None:
        remote = self._runner.create(
            "createAdapter",
            agentType=order.spawn.adapter_type,
            now=iso_time(order.spawn.now),
            options=non_null(initialModel=order.initial_model),
        )
        return _RemoteAdapter(remote, order) if remote else None

    def close(self) -> None:
        self._runner.close()


class _RemoteAdapter:
    def __init__(self, remote: Remote, order: Order) -> None:
        self._remote, self._output, self._read_log = remote, order.output, order.read_log

    def feed(self, values: Sequence[Any], lines: Sequence[int | None]) -> None:
        operation = "adapt"
        if self._read_log:
            kinds = [None if line is None else self._read_log.kinds[line] for line in lines]
            operation, values = "adaptWatched", list(zip(values, kinds, strict=True))
        replies = self._remote.ask_each(operation, values, lambda index: place(lines[index]))
        for reply, line in zip(replies, lines, strict=True):
            self._take(reply, line)

    def finish(self) -> None:
        self._take(self._remote.ask("flush", "in flush()"), None)
        noted = self._remote.ask("release", "in flush()")["value"]
        if self._read_log:
            reads = self._read_log.reads
            for (outcome, kind, path), count in noted:
                if outcome == "whole":
                    reads.whole.add((kind, tuple(path)))
                else:
                    counts = reads.found if outcome == "found" else reads.missed
                    counts[kind, tuple(path)] += count

    def _take(self, reply: Object, line: int | None) -> None:
        if "threw" in reply:
            self._output.crashes.append(Crash(line, reply["threw"]))
        else:
            add_returned(self._output, reply.get("value"), line)
