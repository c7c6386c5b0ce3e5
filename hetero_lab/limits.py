"""The sizes past which input is refused. All are far above real traces."""

MIB = 1 << 20

LINE_BYTES = 128 * MIB
UNPACKED_BYTES = 1024 * MIB  # of one zip, tar or gzip file; plain files have no limit
NESTING = 1024  # orjson's own limit
