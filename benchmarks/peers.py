"""The best alternative for each job, given the same files and the same question."""

import subprocess
import sys
from pathlib import Path
from typing import Any

import duckdb
import orjson


def stdout_files(corpus: Path) -> list[Path]:
    return sorted(corpus.glob("*/*/stdout.jsonl")) if corpus.is_dir() else [corpus]


def _source(corpus: Path) -> str:
    pattern = corpus / "*/*/stdout.jsonl" if corpus.is_dir() else corpus
    largest = max(file.stat().st_size for file in stdout_files(corpus)[:20])
    # DuckDB's buffers are sized by this, so it is raised only where it has to be.
    room = f", maximum_object_size={largest}" if corpus.name == "huge-lines" else ""
    return f"read_ndjson_objects('{pattern}', filename=true{room})"


class DuckDB:
    def __init__(self, corpus: Path) -> None:
        self._connection = duckdb.connect()
        self._connection.execute("SET enable_progress_bar = false")
        self._files = _source(corpus)

    def cooccur(self, field: str, by: str, *, loaded: bool = False) -> list[Any]:
        """Rows of (value, events, present, sessions)."""
        return self._connection.sql(
            f"SELECT json->>'$.{by}', count(*), count(nullif(json->'$.{field}', 'null')), "
            f"count(DISTINCT filename) FROM {'events' if loaded else self._files} GROUP BY 1"
        ).fetchall()

    def load(self) -> None:
        self._connection.execute(f"CREATE OR REPLACE TABLE events AS FROM {self._files}")

    def fields(self) -> list[Any]:
        """Paths, counts and types. It is spared event kinds, values and example lines."""
        return self._connection.sql(
            r"SELECT regexp_replace(node.fullkey, '\[\d+\]', '[]', 'g'), count(*), "
            f"list(DISTINCT node.type) FROM {self._files} AS line, json_tree(line.json) AS node "
            "GROUP BY 1"
        ).fetchall()


def jq_cooccur(files: list[Path], field: str, by: str) -> bytes:
    count = f'reduce inputs as $e ({{}}; .["\\($e.{by}? // null) \\($e.{field}? != null)"] += 1)'
    return subprocess.run(["jq", "-n", count, *files], check=True, capture_output=True).stdout


def parse_every_line(files: list[Path]) -> None:
    for path in files:
        with path.open("rb") as file:
            for line in file:
                orjson.loads(line)


def import_polars() -> None:
    subprocess.run([sys.executable, "-c", "import polars"], check=True)


if __name__ == "__main__":
    print(DuckDB(Path(sys.argv[1])).cooccur(*sys.argv[2:4]))
