"""From capture to regression test: record, replay, shrink, scrub."""
