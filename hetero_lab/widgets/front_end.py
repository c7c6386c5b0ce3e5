"""The files in `static/`, as the one module and one style sheet that anywidget takes."""

from pathlib import Path

from hetero_lab._util.values import dumps

_STATIC = Path(__file__).parent / "static"


def _files(pattern: str) -> dict[str, str]:
    return {file.name: file.read_text("utf-8") for file in sorted(_STATIC.glob(pattern))}


def script() -> str:
    modules = _files("*.js")
    loader = modules.pop("loader.js")
    return f"{loader}\nexport default (await load({dumps(modules)}, 'main.js')).default;\n"


def styles() -> str:
    return "\n".join(_files("*.css").values())
