"""The user's JavaScript or TypeScript module runs through `runner.mjs` in their own runtime."""

import os
import shutil
from collections.abc import Callable, Sequence
from itertools import count
from pathlib import Path
from typing import Any

from hetero_lab._util.errors import TraceError, looked_in
from hetero_lab._util.javascript import iso_time, non_null
from hetero_lab._util.values import Object, dumps, loads
from hetero_lab.adapters.child import Child
from hetero_lab.adapters.contract import (
    LONG_EVENT,
    AdapterSource,
    Crash,
    Instance,
    Order,
    Repeats,
    add_returned,
    place,
)

SUFFIXES = (".ts", ".mts", ".cts", ".tsx", ".js", ".mjs", ".cjs", ".jsx")

_VARIABLE = "HETERO_LAB_JS_RUNTIME"
_RUNTIMES = ("bun", "tsx", "node")
_BATCH = 1000


def existing_file(path: str | os.PathLike[str]) -> Path:
    file = Path(os.path.abspath(os.path.expanduser(path)))
    if not os.path.isfile(file):
        problem = (
            "is a folder; name the module in it"
            if os.path.isdir(file)
            else f"no such file{looked_in(path)}"
        )
        raise TraceError(f"{os.fspath(path)}: {problem}")
    return file


def find_runtime(module: Path) -> list[str]:
    """Monorepos keep their tools in a folder above the module's own package."""
    folders = [str(folder / "node_modules" / ".bin") for folder in module.parents]
    search_path = os.pathsep.join([*folders, os.environ.get("PATH", os.defpath)])
    wanted = [os.environ[_VARIABLE]] if os.environ.get(_VARIABLE) else _RUNTIMES
    for name in wanted:
        if program := shutil.which(name, path=search_path):
            # Bun would otherwise download packages that the module imports.
            return [os.path.abspath(program), *["--no-install"] * (Path(program).stem == "bun")]
    raise TraceError(
        f"{module}: found no {' or '.join(wanted)} to run it with, in node_modules/.bin or on PATH"
    )


class Runner:
    """One process, started on first use, holds any number of adapters and reducers."""

    def __init__(self, module: Path) -> None:
        self._module = module
        self._command = [*find_runtime(module), str(Path(__file__).with_name("runner.mjs"))]
        # Replies carry a mark that nothing the user's code prints will have.
        self._marker = os.urandom(6).hex()
        self._child: Child | None = None
        self._ids = count()

    def close(self) -> None:
        if self._child:
            self._child.stop()

    def create(self, operation: str, **arguments: Any) -> "Remote | None":
        """It returns None if the module declines."""
        remote = Remote(self._started(), self._marker, next(self._ids))
        reply = remote.ask(operation, "while starting", arguments)
        if "threw" in reply:
            raise TraceError(f"{self._module}: {reply['threw']}")
        return remote if reply["value"] else None

    def _started(self) -> Child:
        if self._child and not self._child.is_stopped:
            return self._child
        module = self._module
        project = next((p for p in module.parents if (p / "package.json").is_file()), module.parent)
        environment = {"HETERO_LAB_MARKER": self._marker}
        self._child = Child(module.name, self._command, self._marker.encode(), environment, project)
        reply = Remote(self._child, self._marker, -1).ask("load", "while loading", str(module))
        if "threw" in reply:
            self.close()
            runtime = Path(self._command[0]).stem
            needs_more = runtime == "node" and "ts" in module.suffix
            hint = "\nTypeScript usually needs bun or tsx: install one." if needs_more else ""
            raise TraceError(f"{module} cannot be loaded by {runtime}:\n{reply['threw']}{hint}")
        return self._child


class Remote:
    """This stands for an object in the runner. Each reply is `{value}` or `{threw}`."""

    def __init__(self, child: Child, marker: str, identity: int) -> None:
        self._child, self._marker, self._identity = child, marker, identity
        self._repeats = Repeats()

    def ask(self, operation: str, where: str, argument: Any = None) -> Object:
        return self.ask_each(operation, [argument], lambda _: where)[0]

    def ask_each(
        self, operation: str, arguments: Sequence[Any], where: Callable[[int], str]
    ) -> list[Object]:
        child = self._child
        if child.is_stopped:
            raise TraceError(
                "Your code was stopped in the middle of this run. Reload to try again."
            )
        try:
            for start in range(0, len(arguments), _BATCH):
                request = [operation, self._identity, arguments[start : start + _BATCH]]
                child.send([(dumps(request) + "\n").encode()])
            return [self._reply(where(index)) for index in range(len(arguments))]
        except BaseException:  # Ctrl-C included: unread replies would answer the next request
            child.stop()
            raise

    def _reply(self, where: str) -> Object:
        line = self._child.receive(where)
        if line is None or not line.endswith(b"\n"):
            raise self._child.death(where)
        try:
            reply: Object = loads(line[len(self._marker) :])
        except (ValueError, RecursionError) as error:
            return {"threw": f"What it returned cannot be read as JSON: {error}"}
        if len(line) > LONG_EVENT and isinstance(events := reply.get("value"), list):
            reply["value"] = list(map(self._repeats.shared, events))
        return reply


class ModuleSource(AdapterSource):
    def __init__(self, module: Path) -> None:
        self.label = module.name
        self._runner = Runner(module)

    def instance(self, order: Order) -> Instance | None:
        remote = self._runner.create(
            "createAdapter",
            agentType=order.spawn.adapter_type,
            now=iso_time(order.spawn.now),
            isHosted=order.is_hosted,
            options=non_null(
                initialModel=order.initial_model,
                initialCumulativeUsage=order.initial_cumulative_usage,
            ),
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

    def finish(self, *, flush: bool = True, validate: bool = False) -> None:
        for method in ["flush"] * flush + ["validateCompletion"] * validate:
            self._take(self._remote.ask(method, f"in {method}()"), None)
        noted = self._remote.ask("release", "in flush()")["value"]
        if self._read_log:
            reads = self._read_log.reads
            for (outcome, kind, path), times in noted:
                if outcome == "whole":
                    reads.whole.add((kind, tuple(path)))
                else:
                    counts = reads.found if outcome == "found" else reads.missed
                    counts[kind, tuple(path)] += times

    def _take(self, reply: Object, line: int | None) -> None:
        if "threw" in reply:
            self._output.crashes.append(Crash(line, reply["threw"]))
        else:
            add_returned(self._output, reply.get("value"), line)
