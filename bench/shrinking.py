"""A model for the lab: `shrinking.py PROBLEM` says of each input whether it is a counterexample."""

import json
import sys
from collections.abc import Callable
from typing import Any


def wrapped(numbers: list[int]) -> int:
    return (sum(numbers) + 2**15) % 2**16 - 2**15


def flat(lists: list[list[int]]) -> list[int]:
    return [number for numbers in lists for number in numbers]


# For each: a fixture to start from, whether an input is a counterexample, and whether it is a smallest one.
PROBLEMS: dict[str, tuple[object, Callable[[Any], bool], Callable[[Any], bool]]] = {
    "reverse": ([0], lambda x: x != x[::-1], lambda x: x == [0, 1]),
    "length list": ([0], lambda x: 1 <= len(x) <= 100 and min(x) >= 0 and 900 <= max(x) <= 1000, lambda x: x == [900]),
    "distinct": ([0], lambda x: len(set(x)) >= 3, lambda x: x in ([0, 1, -1], [0, 1, 2])),
    "large union list": ([[0]], lambda x: len(set(flat(x))) >= 5, lambda x: x == [[0, 1, -1, 2, -2]]),
    "nested lists": ([[0]], lambda x: len(flat(x)) > 10, lambda x: x == [[0] * 11]),
    "deletion": (
        {"a": [0], "i": 0},
        lambda x: 0 <= x["i"] < len(x["a"]) and x["a"].count(x["a"][x["i"]]) > 1,
        lambda x: x == {"a": [0, 0], "i": 0},
    ),
    "difference zero": (
        {"a": 1, "b": 2},
        lambda x: x["a"] >= 10 and x["a"] == x["b"],
        lambda x: x == {"a": 10, "b": 10},
    ),
    "difference one": (
        {"a": 1, "b": 1},
        lambda x: x["a"] >= 10 and abs(x["a"] - x["b"]) == 1,
        lambda x: x == {"a": 10, "b": 9},
    ),
    "coupling": (
        [0],
        lambda x: all(0 <= n < len(x) for n in x) and any(n != at and x[n] == at for at, n in enumerate(x)),
        lambda x: x == [1, 0],
    ),
    "bound5": (
        {key: [0] for key in "abcde"},
        lambda x: (
            all(-(2**15) <= n < 2**15 for n in flat(x.values()))
            and all(wrapped(p) < 256 for p in x.values())
            and wrapped(flat(x.values())) >= 1280
        ),
        lambda x: sorted(x.values()) == [[], [], [], [-32768], [-1]],
    ),
    # The shrinker was written with the problems above in view, and has not been changed for those below.
    "unsorted": ([0], lambda x: x != sorted(x), lambda x: x in ([0, -1], [1, 0])),
    "large sum": ([0], lambda x: sum(x) > 1000, lambda x: x == [1001]),
    "three in a row": (
        [0],
        lambda x: any(x[i] == x[i + 1] == x[i + 2] != 0 for i in range(len(x) - 2)),
        lambda x: x == [1, 1, 1],
    ),
    "peak": ([0], lambda x: any(x[i] < x[i + 1] > x[i + 2] for i in range(len(x) - 2)), lambda x: x == [0, 1, 0]),
    "wide spread": ([0], lambda x: len(x) > 1 and max(x) - min(x) >= 100, lambda x: x == [0, 100]),
    "odd and negative": ([0], lambda x: any(n < -5 and n % 2 for n in x), lambda x: x == [-7]),
    "long and even": ([0], lambda x: len(x) >= 4 and x[-1] > 2 and x[-1] % 2 == 0, lambda x: x == [0, 0, 0, 4]),
    "opposites": ([0], lambda x: any(n and -n in x for n in x), lambda x: x == [1, -1]),
}

if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(sys.argv[1] in PROBLEMS and PROBLEMS[sys.argv[1]][1](json.loads(line))))
