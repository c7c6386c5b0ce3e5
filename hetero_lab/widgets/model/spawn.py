"""How the process was started and how it ended: the files beside its stdout."""

from hetero_lab._util.values import Object
from hetero_lab.sources.session import Session
from hetero_lab.widgets.model.tree import whole

_FILES = (
    *("exit.json", "process-error.json", "fallback.json", "stderr.log"),
    *("stdin.txt", "model.json", "meta.json"),
)


def side_file(session: Session, name: str) -> object:
    parsed = session.side_json(name) if name.endswith(".json") else None
    return parsed or session.side_text(name) or session.side_problems.get(name, "")


def spawn(session: Session) -> list[Object]:
    return [
        {"name": name, "tree": whole(side_file(session, name))}
        for name in _FILES
        if session.has(name)
    ]
