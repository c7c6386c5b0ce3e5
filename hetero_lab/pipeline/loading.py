"""Moved: use setup.LoadOptions and Corpus.open."""

from hetero_lab.pipeline.corpus import Corpus
from hetero_lab.pipeline.setup import LoadOptions

Request = LoadOptions
Request.open = lambda self: Corpus.open(self)  # type: ignore[attr-defined]
