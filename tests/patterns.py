"""Random sessions whose lines mostly follow a few patterns, as real ones do."""

import random

from support import write_lines

KEYS = ["type", "event", "id", "text", "n", "a.b", "名", 'q"']
# Values that Python holds to be equal, and strings that look like structure.
ODD = [
    None,
    True,
    False,
    0,
    1,
    1.0,
    2.5,
    "",
    "1",
    "a/b",
    'q"',
    "}{",
    [],
    {},
    [1],
    [True],
    ["a", "a"],
]


def maker(chance, depth):
    """A function that makes values of one pattern, and now and then something else."""
    pattern = chance.choice(["id", "few", "some", "odd", *["object", "array"] * (depth > 0)])
    if pattern == "object":
        usual = object_maker(chance, depth - 1)
    elif pattern == "array":
        element = maker(chance, depth - 1)
        usual = lambda: [element() for _ in range(chance.randrange(3))]  # noqa: E731
    else:
        values = {
            "id": [f"v{n}" for n in range(1000)],
            "few": ["a", "b"],
            "some": range(chance.choice([3, 200, 201])),
            "odd": chance.sample(ODD, 2),
        }[pattern]
        usual = lambda: chance.choice(values)  # noqa: E731
    return lambda: usual() if chance.random() > 0.001 else surprise(chance)


def object_maker(chance, depth):
    entries = {key: maker(chance, depth) for key in chance.sample(KEYS, 3)}
    return lambda: {key: make() for key, make in entries.items() if chance.random() > 0.01}


def surprise(chance):
    value = chance.choice(ODD)
    return chance.choice([value, value, {chance.choice(KEYS): value}, [{"new": value}]])


def sessions(seed):
    chance = random.Random(seed)
    names = "xyz" if seed % 3 else "x"
    kinds = [({"type": name} if seed % 4 else {}, object_maker(chance, 2)) for name in names]

    def record():
        start, make = chance.choice(kinds)
        start = start if chance.random() > 0.001 else {}
        return make() | start | {"padding": "p" * 1500}

    noise = [None] * (seed % 2)
    return {f"s{n}": [record() for _ in range(2500)] + noise * n for n in range(3)}


def write_sessions(folder, made):
    for name, records in made.items():
        write_lines(folder / f"{name}.jsonl", [record or "noise" for record in records])
    return folder
