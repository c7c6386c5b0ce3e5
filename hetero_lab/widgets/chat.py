"""The chat pane shows a few bubbles: as the app showed or saved them, or as the wire has them."""

from bisect import bisect_right
from operator import itemgetter
from typing import Any, Literal

from hetero_lab._util.values import Object, as_shown, cut
from hetero_lab.lobehub.bubbles import OpenWindow, SavedRows
from hetero_lab.shown import events as shown
from hetero_lab.widgets.index import FactCursor, PlacedRun, SessionIndex, start_of
from hetero_lab.widgets.labels import call_label, input_gist
from hetero_lab.wire.facts import MAIN, Call, HostRequest, Passage, Step, Terminal, Turn

View = Literal["shown", "saved", "wire"]
TodoList = list[tuple[str, str | None]]
ChatItem = Turn | Passage | Call | HostRequest | Terminal | shown.TurnEnd | TodoList

_WINDOW = 20
_ENDS_KEPT = {"text": 500, "reasoning": 150}
_RESULT_LENGTH = 200
_TODOS = 20
_NOT_SENT = ("tools", "input", "seq")


class Conversation:
    """This holds one bubble for each prompt, passage, call, request, todo list and bad ending.

    It uses the wire's types for an app's events too. Their "lines" are then positions of events.
    """

    def __init__(self, placed: PlacedRun, index: SessionIndex) -> None:
        self._placed, self._index = placed, index
        self._entries: list[tuple[int, ChatItem]] = []
        self._ids: dict[str, str] = {}  # of the bubble of each call
        self._withdrawn: dict[Passage, int] = {}
        self._titles: dict[str, str] = {}

    def count(self, at: int) -> int:
        self._catch_up()
        return bisect_right(self._entries, at, key=itemgetter(0))

    def newest(self, at: int, most: int) -> list[Object]:
        end = self.count(at)
        bubbles = (self.bubble(str(number), at) for number in range(max(end - most, 0), end))
        return list(filter(None, bubbles))

    def bubble(self, id: str, at: int) -> Object | None:
        start, entry = self._entries[int(id)]
        looks = self._looks(entry, at) if start <= at else None
        if looks and isinstance(entry, Passage | Call) and (scope := entry.step.scope) != MAIN:
            title = self._titles.get(scope) or self._index.scope_name(scope)
            looks["thread"] = {"id": scope, "title": title}
        return looks and {"id": id, **self._origin(start), **looks}

    value = bubble

    def id_of_call(self, call_id: str) -> str | None:
        return self._ids.get(call_id)

    def _catch_up(self) -> None:
        raise NotImplementedError

    def _origin(self, position: int) -> Object:
        raise NotImplementedError

    def _add(self, position: int, entry: ChatItem) -> None:
        if isinstance(entry, Call):
            self._ids[entry.id] = str(len(self._entries))
        self._entries.append((max([position, *(at for at, _ in self._entries[-1:])]), entry))

    def _looks(self, entry: ChatItem, at: int) -> Object | None:
        if isinstance(entry, Passage):
            step, text = entry.step, "".join(entry.pieces[: bisect_right(entry.lines, at)])
            if not text or self._withdrawn.get(entry, at + 1) <= at:
                return None
            state = "" if step.state == "complete" else f" · {step.state}"
            label = f"message {step.number}{state}"
            return {"role": "assistant", "label": label, "message": step.message_id} | {
                entry.voice: text
            }
        if isinstance(entry, Call):
            name, given = call_label(entry)
            looks: Object = {"role": "tool", "call": entry.id, "name": name}
            looks["gist"] = given if (entry.input_line or 0) <= at else None
            if entry.result_line is None or at < entry.result_line:
                return looks | {"outcome": "waiting"}
            todos = [(todo.labels[0], todo.status) for todo in entry.todos or () if todo.labels]
            text = entry.result or entry.display or entry.result_summary
            return looks | {"outcome": entry.outcome, "text": text, "todos": todos}
        if isinstance(entry, Turn):
            label = f"turn {entry.number}"
            if entry.origin == "task":
                return {"role": "notice", "label": f"{label}: a background task woke the model"}
            prompt = self._placed.prompt_of(entry)
            missing = "" if prompt else ": the trace does not hold the prompt"
            return {"role": "user", "label": label + missing, "text": prompt}
        if isinstance(entry, HostRequest):
            return {"role": "request", "label": request_words(entry)}
        if isinstance(entry, Terminal):
            return {"role": "ending", "error": {"code": entry.ending, "text": entry.text}}
        if isinstance(entry, shown.TurnEnd):
            if entry.outcome != "failed":
                return {"role": "ending", "label": entry.outcome, "text": entry.message}
            card = {"code": entry.code or entry.outcome, "text": entry.message or ""}
            return {"role": "ending", "error": card}
        return {"role": "todos", "todos": entry}


class WireConversation(Conversation):
    def __init__(self, placed: PlacedRun, index: SessionIndex) -> None:
        super().__init__(placed, index)
        self._cursor = FactCursor()
        self._ended = self._todo_updates = 0
        self._read_to: int | None = None

    def _origin(self, position: int) -> Object:
        return {"line": position}

    def _catch_up(self) -> None:
        facts = self._placed.facts
        if self._read_to == self._placed.last_line:
            return
        self._read_to = self._placed.last_line
        news: list[tuple[int, ChatItem]] = [
            (start_of(fact), fact)
            for fact in self._cursor.news(facts)
            if not isinstance(fact, Step)
        ]
        for line, todos, _ in facts.todo_updates[self._todo_updates :]:
            news.append((line, [(todo.labels[0], todo.status) for todo in todos if todo.labels]))
        self._todo_updates = len(facts.todo_updates)
        for turn in facts.turns[self._ended :]:
            if not (turn.end and (turn.terminal or self._placed.run.finished)):
                break
            self._ended += 1
            if turn.end.ending not in ("completed", "running"):
                news.append((turn.end.line, turn.end))
        for position, entry in sorted(news, key=itemgetter(0)):
            self._add(position, entry)


class AppConversation(Conversation):
    def __init__(self, placed: PlacedRun, index: SessionIndex) -> None:
        super().__init__(placed, index)
        self._vocabulary = placed.translator()
        self._read = 0
        self._messages: dict[str, Step] = {}  # the current one of each scope
        self._said: dict[Step, list[Passage]] = {}
        self._newest: dict[str, Passage | Call] = {}  # by scope
        self._calls: dict[str, Call] = {}
        self._parts: dict[tuple[object, str], Passage] = {}
        self._catch_up()

    def _origin(self, position: int) -> Object:
        return {"seq": position}

    def _catch_up(self) -> None:
        for seq in range(self._read, len(self._placed.lines)):
            for said in self._vocabulary.translate(self._placed.events[seq]):
                self._take(seq, said)
        self._read = len(self._placed.lines)

    def _take(self, seq: int, said: shown.ShownEvent) -> None:
        match said:
            case shown.Text():
                self._take_text(seq, said)
            case shown.MessageStart(opens=True):
                self._message(said.scope, said.id, opens=not said.id)
            case shown.Withdrawal():
                for passage in self._said.pop(self._message(said.scope, None), ()):
                    self._withdrawn[passage] = seq
            case shown.ToolCall():
                message = self._message(said.scope, said.message_id)
                if said.id not in self._calls or self._calls[said.id].step is not message:
                    call = Call(said.id, None, message, seq)
                    self._newest[said.scope] = self._calls[said.id] = call
                    self._add(seq, call)
                self._update(seq, said)
            case shown.ToolUpdate() if said.id in self._calls:
                self._update(seq, said)
            case shown.ToolResult() | shown.ToolEnd() if said.id in self._calls:
                call = self._calls[said.id]
                if isinstance(said, shown.ToolResult):
                    call.result = as_shown(said.content or said.details) or call.result
                if said.failed is not None or call.result_line is None:
                    call.outcome = "error" if said.failed else "ok"
                call.result_line = call.result_line or seq
            case shown.Subagent():
                self._titles[said.scope] = said.description or ""
            case shown.Todos():
                self._add(seq, list(said.items))
            case shown.Request():
                self._add(seq, HostRequest("", "other", seq, said.call_id))
            case shown.TurnEnd():
                if said.outcome != "completed":
                    self._add(seq, said)
                self._message(MAIN, None, opens=True)  # the next turn may use the same ids

    def _message(self, scope: str, id: str | None, *, opens: bool = False) -> Step:
        now = self._messages.get(scope)
        is_unused = now is not None and getattr(self._newest.get(scope), "step", None) is not now
        if now and is_unused:
            now.message_id = id or now.message_id
        elif not now or opens or (id and id != now.message_id):
            now = self._messages[scope] = Step(scope, now.number + 1 if now else 1, id, 0, 0, "")
        return now

    def _take_text(self, seq: int, said: shown.Text) -> None:
        message, text = self._message(said.scope, said.message_id), said.text
        passages = self._said.setdefault(message, [])
        passage = self._parts.get((said.part, said.voice))
        if said.part is None:  # it goes on with its message's last passage, if nothing came between
            is_last = passages and passages[-1] is self._newest.get(said.scope)
            passage = passages[-1] if is_last else None
        if said.replaces:
            earlier = passages if said.part is None else filter(None, [passage])
            earlier = [p for p in earlier if p.voice == said.voice and p not in self._withdrawn]
            if text.startswith(so_far := "".join(each.text for each in earlier)):
                text = text[len(so_far) :]
            else:
                self._withdrawn.update(dict.fromkeys(earlier, seq))
        if not passage or passage.voice != said.voice or passage in self._withdrawn:
            passages.append(passage := Passage(said.voice, message))
            self._newest[said.scope] = self._parts[said.part, said.voice] = passage
            self._add(seq, passage)
        passage.pieces.append(text)
        passage.lines.append(seq)

    def _update(self, seq: int, said: shown.ToolCall | shown.ToolUpdate) -> None:
        call = self._calls[said.id]
        call.name = said.name or call.name or said.title
        if said.input is not None and said.input != call.input:
            call.input, call.input_line = said.input, seq


class Chat:
    """This is the chat of one run, in each view that the run has."""

    def __init__(self, index: SessionIndex, placed: PlacedRun) -> None:
        self._index, self._placed = index, placed
        run = placed.run
        self._sources: dict[str, Conversation | OpenWindow] = {}
        window = OpenWindow(run.executor) if run.executor else None
        if placed.has_adapter:
            self._sources["shown"] = window or AppConversation(placed, index)
        if run.reading.agent.is_understood:
            self._sources["wire"] = WireConversation(placed, index)
            self._sources["wire"].count(0)  # so that no key has to wait for it
        self._saved: SavedRows | None = None
        if run.executor or run.export:
            self._saved = SavedRows(
                run.rows, window, len(placed.events), is_export=bool(run.export)
            )
        self.views = [*self._sources, *["saved"] * bool(self._saved)]

    def window(
        self, view: View, first_line: int, line: int, earlier: int = 0, later: int = 0
    ) -> Object | None:
        """`touched` names the bubbles that these lines changed. The counts ask for more bubbles."""
        if view == "saved" and self._saved:
            return self._saved_window(self._saved, first_line, line, earlier, later)
        if view not in self._sources:
            return None
        bubbles, touched = self._bubbles(view, first_line, line, _WINDOW + earlier)
        source, at = self._sources[view], self._position(view, line)
        if view == "shown" and (due := self._failures_due(line, at)):
            bubbles = list({bubble["id"]: bubble for bubble in bubbles + due}.values())
            touched += due
        return {
            "bubbles": [self._trimmed(bubble, at) for bubble in bubbles],
            "touched": [bubble["id"] for bubble in touched],
            "earlier": max(source.count(at) - _WINDOW - earlier, 0),
            "later": 0,
        }

    def value(self, view: View, id: str, line: int) -> Object | None:
        """Returns what the inspector shows of a bubble."""
        source = self._sources.get(view)
        value = source.value(id, self._position(view, line)) if source else None
        return value or (self._saved.by_id.get(id) if self._saved else None)

    def text(self, view: View, id: str, line: int, part: str) -> str:
        """Returns the whole of a text that a bubble has cut."""
        bubble: Any
        if view == "saved" and self._saved:
            bubble = self._saved.bubble(self._saved.by_id[id], compared=False)
        else:
            last = self._placed.last_line if part == "error" else line  # the card may only be due
            bubble = self._sources[view].bubble(id, self._position(view, last))
        return str(bubble["error"]["text"] if part == "error" else bubble[part])

    def _position(self, view: View, line: int) -> int:
        return line if view == "wire" else self._placed.seq_after(line)

    def _bubbles(
        self, view: View, first_line: int, line: int, most: int
    ) -> tuple[list[Object], list[Object]]:
        source = self._sources[view]
        at, before = self._position(view, line), self._position(view, first_line - 1)
        bubbles = source.newest(at, most)
        # A call that is answered here is shown, even if it has left the window.
        ids = {
            source.id_of_call(self._id_in(view, call)) for call in self._index.call_ends.at(line)
        }
        late = sorted(filter(None, ids - {bubble["id"] for bubble in bubbles}))
        bubbles[:0] = filter(None, (source.bubble(id, at) for id in late))
        touched = [b for b in bubbles if at != before and b != source.bubble(b["id"], before)]
        return bubbles, touched or self._blamed(bubbles, line)

    def _id_in(self, view: View, call: Call) -> str:
        """An app may give a call an id of its own."""
        joined = self._placed.judged.match.joined.get(call) if view != "wire" else None
        return joined.id if joined else call.id

    def _wire_id(self, bubble: Object) -> str | None:
        call = self._placed.judged.match.call_of.get(bubble.get("call", ""))
        return call.id if call else bubble.get("call")

    def _blamed(self, bubbles: list[Object], line: int) -> list[Object]:
        """Finds the bubbles that an error is about, for when its line changed none."""
        errors = [f for f in self._index.findings.at(line) if f.severity == "error"]
        if calls := {error.call_id for error in errors if error.call_id}:
            return [bubble for bubble in bubbles if self._wire_id(bubble) in calls]
        begun = (
            steps[at - 1]
            for steps in (self._index.steps.values() if errors else ())
            if (at := bisect_right(steps, line, key=start_of))
        )
        ids = {step.message_id for step in begun if step.message_id and line <= step.last_line}
        return [bubble for bubble in bubbles if bubble.get("message") in ids]

    def _failures_due(self, line: int, at: int) -> list[Object]:
        """The executor holds an error back until the run is over. Its card is this line's doing."""
        placed, end = self._placed, len(self._placed.lines) - 1
        ends = placed.shown.all(shown.TurnEnd)
        if not (placed.run.executor and ends and at < end and placed.lines[ends[-1].seq] == line):
            return []
        last = self._sources["shown"].newest(end, _WINDOW)
        return [bubble | {"due": True} for bubble in last if "error" in bubble]

    def _saved_window(
        self, saved: SavedRows, first_line: int, line: int, earlier: int, later: int
    ) -> Object:
        view: View = "shown" if "shown" in self._sources else "wire"
        bubbles, touched = (
            self._bubbles(view, first_line, line, _WINDOW) if view in self._sources else ([], [])
        )
        positions = (saved.position_of(bubble) for bubble in touched or bubbles[-1:])
        found = [position for position in positions if position is not None]
        anchor = len(saved.rows)
        if found:
            anchor = found[-1]
        elif view in self._sources:
            anchor = min(self._sources[view].count(self._position(view, line)), anchor)
        start = max(min(anchor - _WINDOW // 2, len(saved.rows) - _WINDOW), 0)
        start, end = max(start - earlier, 0), min(start + _WINDOW + later, len(saved.rows))
        compared = self._placed.run.finished
        rows = (saved.bubble(row, compared=compared) for row in saved.rows[start:end])
        return {
            "bubbles": [self._trimmed(bubble, None) for bubble in rows],
            "touched": [saved.rows[position]["id"] for position in found],
            "earlier": start,
            "later": len(saved.rows) - end,
        }

    def _trimmed(self, whole: Object, at: int | None) -> Object:
        """Returns what the browser gets of a bubble. `at` is None for a saved row."""
        bubble = {name: value for name, value in whole.items() if value and name not in _NOT_SENT}
        if "seq" in whole:
            bubble["line"] = self._placed.line_of(whole["seq"])
        for name in bubble.keys() & {"role", "name", "label", "tokens"}:
            bubble[name] = cut(as_shown(bubble[name]))
        if call_id := self._wire_id(bubble):
            bubble["outcome"] = whole.get("outcome") or self._outcome(whole, at)
            call = self._index.call_with(call_id, bubble.get("line"))
            bubble["faults"] = [fault.code for fault in self._index.faults_of(call_id, call)]
            bubble["gist"] = whole.get("gist") or input_gist(whole.get("input"))
        if whole["role"] == "tool":
            bubble["text"] = cut(whole.get("text", ""), _RESULT_LENGTH)
        else:
            for part in bubble.keys() & _ENDS_KEPT:
                bubble[part] = _both_ends(bubble[part], _ENDS_KEPT[part])
        if card := bubble.get("error"):
            text = _both_ends(card["text"], _ENDS_KEPT["text"])
            bubble["error"] = {"code": cut(card["code"]), "text": text}
        if todos := bubble.get("todos"):
            bubble["todos"] = [(cut(text), status) for text, status in todos[:_TODOS]]
            bubble["moreTodos"] = max(len(todos) - _TODOS, 0)
        if thread := bubble.get("thread"):
            bubble["thread"] = thread | {"title": cut(thread["title"])}
        return bubble

    def _outcome(self, row: Object, at: int | None) -> str:
        """A row does not say whether its call was answered, so the events are asked."""
        if row.get("failed") or row.get("text"):
            return "error" if row.get("failed") else "ok"
        results = self._placed.shown.results.get(row["call"], [])
        if at is None:
            return "ok" if results and not results[-1].event.content else "unanswered"
        return "ok" if results and results[0].seq <= at else "waiting"


def request_words(request: HostRequest) -> str:
    asked = {"permission": "asks for permission", "input": "asks a question"}
    words = f"{asked.get(request.kind, 'asks for an answer')} {request.id}".strip()
    return f"{words}: {request.answer}" if request.answer else words


def _both_ends(text: str, kept: int) -> str | Object:
    if len(text) <= 3 * kept:
        return text
    return {"start": text[:kept], "from": kept, "to": len(text) - kept, "end": text[-kept:]}
