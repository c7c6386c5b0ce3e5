"""What a `tool_result` block holds: its text, its images and web search hits."""

from typing import Any
from urllib.parse import unquote, urlsplit

from hetero_lab.adapters.javascript import (
    as_number,
    at_path,
    either,
    length,
    matches,
    non_null,
    or_default,
    regex,
    stringify,
    to_string,
    trim,
    truthy,
    whole_head,
)
from hetero_lab.values import Object, as_object, as_text, objects_in


def result_text(content: Any) -> str:
    if isinstance(content, str):
        return content
    if isinstance(content, list):
        return "\n".join(filter(None, map(_element_text, objects_in(content))))
    return stringify(either(content, ""))


def _element_text(element: Object) -> str:
    kind = element.get("type")
    if kind == "tool_reference" and truthy(element.get("tool_name")):
        return to_string(element["tool_name"])
    if kind == "image":
        return f"[Image: {to_string(either(at_path(element, 'source.media_type'), 'image'))}]"
    return to_string(either(element.get("text"), None) or either(element.get("content"), ""))


def result_images(content: Any) -> list[Object]:
    images = [element for element in objects_in(content) if element.get("type") == "image"]
    return [
        {"data": source["data"], "mediaType": or_default(source.get("media_type"), "image")}
        for source in (as_object(image.get("source")) for image in images)
        if source.get("type") == "base64" and isinstance(source.get("data"), str)
    ]


def web_search_state(search: Object) -> Object:
    seconds, results = as_number(search.get("durationSeconds")), search.get("results")
    state = non_null(
        query=_clipped(search.get("query"), 512),
        durationSeconds=seconds if seconds is not None and seconds >= 0 else None,
    )
    if isinstance(results, list):
        state["results"] = list(filter(None, map(_hit, objects_in(results[:32]))))[:8]
    return state


def _hit(result: Object) -> Object | None:
    link = trim(as_text(result.get("link")) or "")
    hostname = _hostname(link) if length(link) <= 2048 else ""
    if not 0 < len(hostname) <= 255:
        return None
    return non_null(
        link=link,
        hostname=hostname,
        title=_clipped(result.get("title"), 512),
        snippet=_clipped(result.get("snippet"), 2048),
    )


def _hostname(link: str) -> str:
    """As a browser reads it; empty unless the link is a valid http(s) URL."""
    scheme = regex(r"https?:[/\\]*").match(link)
    if not scheme:
        return ""
    try:
        url = urlsplit("//" + link[scheme.end() :].replace("\\", "/"))
        host, _valid_port = unquote(url.hostname or ""), url.port
        host = host if host.isascii() else host.encode("idna").decode()
    except ValueError:
        return ""
    if "[" in url.netloc:
        return f"[{host}]"
    return "" if matches(r"[\x00-\x20#%/:<>?@\[\\\]^|\x7f]", host) else host.lower()


def _clipped(value: Any, units: int) -> str | None:
    return whole_head(trim(as_text(value) or ""), units) or None
