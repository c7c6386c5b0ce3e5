"""Each turn of the wire is paired with the event that ends it in the app."""

from bisect import bisect_right
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from hetero_lab.shown.chat import At
from hetero_lab.shown.events import TurnEnd
from hetero_lab.shown.match import Match
from hetero_lab.wire.facts import MAIN, Ending, Facts, Turn


class Ends(NamedTuple):
    of_turn: dict[Turn, At[TurnEnd]]
    spare: list[tuple[Turn, At[TurnEnd], bool]]  # with whether more of the turn is shown after it


def turns_of(facts: Facts) -> list[Turn]:
    """A run that failed before any turn began must still end in the app."""
    line = facts.end.line if facts.end else 0
    return facts.turns or [Turn(1, "prompt", line, line, None, facts.failure, facts.end)]


def agrees(end: TurnEnd, ending: Ending) -> bool:
    """Whether both are a success, both a stop, or both a failure."""
    if end.outcome == "waiting":
        return ending in ("completed", "cut_off", "running")
    if ending == "completed":
        return end.outcome in ("completed", "limited")
    if ending == "interrupted":
        return end.outcome == "stopped"
    return end.outcome in ("failed", "limited") or (ending, end.outcome) == ("cut_off", "stopped")


def may_stay_open(turns: list[Turn], turn: Turn) -> bool:
    """An app may show a prompt and the turns that its background tasks wake as one."""
    is_continued = turn.number < len(turns) and turns[turn.number].origin == "task"
    return ending_of(turn) == "completed" and (is_continued or turn.origin == "task")


def ending_of(turn: Turn) -> Ending:
    return turn.end.ending if turn.end else "running"


def pair_ends(match: Match, turns: list[Turn]) -> Ends:
    """An end belongs between the content that is shown before it and after it."""
    paired = Ends({}, [])
    marks = [
        (seq, content.step.turn.number)
        for seq, content in match.marks[MAIN]
        if content and content.step.turn and content.step.state != "synthetic"
    ]
    ends = match.shown.all(TurnEnd) if turns else []
    for at, group in groupby(ends, lambda end: bisect_right(marks, end.seq, key=itemgetter(0))):
        first = marks[at - 1][1] if at else 1
        following = marks[at][1] if at < len(marks) else len(turns) + 1
        candidates, waiting = turns[first - 1 : following - 1], list(group)
        if not candidates:
            paired.spare.extend((turns[first - 1], end, True) for end in waiting)
        else:
            waits = "late_events" in match.shown.vocabulary.expresses
            _pair_in_order(turns, candidates, waiting, paired, waits)
    return paired


def _pair_in_order(
    turns: list[Turn], candidates: list[Turn], ends: list[At[TurnEnd]], paired: Ends, waits: bool
) -> None:
    """Where their numbers differ, leave out the turns or the ends that fit worst.

    `waits` says that the app can keep a prompt open for the turns that its tasks wake.
    """
    taken = 0
    for at, turn in enumerate(candidates):
        ending, surplus = ending_of(turn), len(ends) - taken - (len(candidates) - at)
        if taken == len(ends):
            return
        fits = agrees(ends[taken].event, ending)
        if surplus < 0:
            next_fits = agrees(ends[taken].event, ending_of(candidates[at + 1]))
            is_prompt = turn.origin == "prompt"  # its response is the one that an app must end
            if next_fits and (
                not fits or (may_stay_open(turns, turn) and (waits or not is_prompt))
            ):
                continue
        elif not fits:
            spare = range(taken, taken + surplus + 1)
            best = next((i for i in spare if agrees(ends[i].event, ending)), taken)
            paired.spare.extend((turn, end, False) for end in ends[taken:best])
            taken = best
        paired.of_turn[turn] = ends[taken]
        taken += 1
    paired.spare.extend((candidates[-1], end, False) for end in ends[taken:])
