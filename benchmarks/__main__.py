"""Print every ratio beside its target, as Markdown."""

import argparse
import compileall
import os
import platform
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import hetero_lab
from benchmarks import browser, growth, jupyter, ratios
from benchmarks.corpus import Corpora

PARTS: dict[str, Callable[[Corpora], None]] = {
    "api": ratios.api,
    "commands": ratios.commands,
    "shapes": ratios.shapes,
    "adapter": growth.own_adapter,
    "launch": lambda _: jupyter.launch(),
    "browser": browser.workbench,
    "scale": growth.commands,
    "calls": growth.calls,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; by default, all")
    parser.add_argument("--keep", type=Path, help="a folder to keep the corpora in (4 GB)")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"no part is called {unknown.pop()}")
    compileall.compile_dir(Path(hetero_lab.__file__).parent, quiet=1)  # as an install does
    os.environ.update(TQDM_DISABLE="1", QUIET_ADAPTER="1")  # the tests' adapter prints on purpose
    libraries = ", ".join(f"{name} {version(name)}" for name in ("polars", "orjson", "duckdb"))
    machine = f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}"
    print(f"{machine}, Python {platform.python_version()}, {libraries}.")
    with TemporaryDirectory() as folder:
        corpora = Corpora(arguments.keep or Path(folder))
        for name in arguments.parts or PARTS:
            PARTS[name](corpora)


main()
