"""Cutting a trace to the fewest lines, keys and files that still meet a goal."""

from collections import defaultdict
from dataclasses import replace
from functools import cache
from itertools import chain

from hetero_lab.progress import advance, progress
from hetero_lab.repro.goal import Goal
from hetero_lab.repro.least import least
from hetero_lab.repro.specimen import Specimen
from hetero_lab.repro.structure import Structure
from hetero_lab.repro.vocabulary import INVENTORIES, KEYS
from hetero_lab.values import Object


def fewest_lines(run: Structure, goal: Goal) -> Specimen:
    kept = frozenset(entry.number for entry in run.specimen.entries)
    is_enough = cache(lambda lines: goal.is_met_by(run.cut(set(lines))))

    def works(groups: list[list[int]]) -> bool:
        nonlocal kept
        lines = frozenset(run.without_orphans(kept.intersection(chain(*groups))))
        if lines == kept or is_enough(lines):
            advance(len(kept) - len(lines))
            kept = lines
        return kept == lines

    with progress("Shrinking", len(kept), " lines"):
        for group_of in run.groupings():
            groups: defaultdict[object, list[int]] = defaultdict(list)
            for line in sorted(kept - run.frame):
                groups[group_of.get(line)].append(line)
            least(list(groups.values()), works)
    return run.cut(set(kept))


def fewest_keys(specimen: Specimen, goal: Goal) -> Specimen:
    """Without what scrubbing would turn into clutter: unknown top-level keys, and inventories."""

    def only(needed: list[str]) -> Specimen:
        gone = spare.keys() - needed
        entries = [e._replace(value=e.value and _without(e.value, gone)) for e in specimen.entries]
        return replace(specimen, entries=entries)

    keys = (key for entry in specimen.entries for key in entry.value or ())
    spare = dict.fromkeys(key for key in keys if key not in KEYS or key in INVENTORIES)
    return only(least(list(spare), lambda needed: goal.is_met_by(only(needed))))


def _without(value: Object, gone: set[str]) -> Object:
    return {
        key: [] if key in gone and isinstance(child, list) else child
        for key, child in value.items()
        if key in KEYS or key not in gone
    }


def fewest_files(specimen: Specimen, goal: Goal) -> Specimen:
    def only(names: list[str]) -> Specimen:
        return replace(specimen, side={name: specimen.side[name] for name in names})

    return only(least(list(specimen.side), lambda names: goal.is_met_by(only(names))))
