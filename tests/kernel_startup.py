"""Run by a notebook's kernel under test: a progress bar would make outputs depend on speed."""

from functools import partial

import tqdm.auto

tqdm.auto.tqdm = partial(tqdm.auto.tqdm, disable=True)
