"""Letting through the scrubber the least that a finding depends on."""

from dataclasses import replace
from typing import NamedTuple

from hetero_lab.errors import TraceError
from hetero_lab.progress import advance, progress
from hetero_lab.repro.goal import Goal
from hetero_lab.repro.least import least
from hetero_lab.repro.placeholders import WORD, Disclosure, word_runs
from hetero_lab.repro.scrub import Scrubber
from hetero_lab.repro.specimen import Specimen


class Scrubbed(NamedTuple):
    specimen: Specimen
    kept: list[str]  # from the trace, because the goal needs it
    stock_phrases: list[str]


def scrub(specimen: Specimen, goal: Goal) -> Scrubbed:
    scrubber = Scrubber(specimen)

    def works(disclosure: Disclosure) -> bool:
        advance(1)
        return goal.is_met_by(scrubber.scrubbed(disclosure))

    def cut_down(segment: str, disclosure: Disclosure) -> Disclosure:
        hidden = replace(disclosure, whole=set(disclosure.whole) - {segment})
        # A fault may depend only on how long a text is, or on its having emoji.
        if works(shaped := replace(hidden, shapes={*hidden.shapes, segment})):
            return shaped

        def showing(indexes: list[int]) -> Disclosure:
            return replace(hidden, words={**hidden.words, segment: set(indexes)})

        words = range(len(WORD.findall(segment)))
        return showing(least(words, lambda indexes: works(showing(indexes))))

    with progress("Scrubbing", None, " tries"):
        needed = least(scrubber.secrets, lambda whole: works(Disclosure(set(whole))))
        disclosure = Disclosure(set(needed))
        if not works(disclosure):
            raise TraceError(
                "The finding comes and goes on the same lines. Does the adapter keep state between "
                "runs, or read the clock? Export a range instead, with lines=(A, B) or --lines A-B."
            )
        for segment in scrubber.segments:
            if segment in disclosure.whole:
                # A key or an id that is spelt the same is all or nothing.
                narrower = cut_down(segment, disclosure)
                disclosure = narrower if works(narrower) else disclosure
    kept = [str(secret) for secret in needed if secret in disclosure.whole]
    kept += [run for segment in disclosure.words for run in word_runs(segment, disclosure) if run]
    return Scrubbed(
        scrubber.scrubbed(disclosure), list(dict.fromkeys(kept)), scrubber.stock_phrases
    )
