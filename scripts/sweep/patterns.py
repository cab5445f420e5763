"""Expands the patterns of table.py, whose opening comment gives their syntax."""

import itertools
import random
import re
from collections.abc import Iterator
from string import Template

Forms = Iterator[str]

BARE_REGISTER = re.compile(r"(?<![\w.%:])([abcdet]|[pq])\d*(?!\w)")
FLOAT_RESULT = re.compile(r"\b(d\d*)_(\w*f\d\w*|e\dm\dx2)")
# Instructions that must keep a NaN's bits, or give the canonical NaN.
DEFINES_NAN = re.compile(r"^(?!.*\b(atom|red)\.).*\b(mov|selp|slct|ld|ldu)\.|\.NaN|\.relu|abs\.f64")


def width(kind: str) -> int:
    """The bits of a register of this kind. A predicate has one."""
    if kind in ("lane", "count", "shift", "places", "ordered", "halves"):
        return 32
    if kind.startswith("x"):
        return 64 if kind == "xf64" else 32
    if kind in ("e4m3x2", "e5m2x2"):
        return 16
    element = re.search(r"\d+", kind)
    return int(element[0]) * (2 if kind.endswith("x2") else 1) if element else 1


def split_group(text: str, brackets: str) -> tuple[str, list[str], str]:
    """The text before the first group in `brackets`, its choices, and the text after it."""
    start = text.index(brackets[0])
    cuts, depth = [start], 0
    for at, character in enumerate(text[start:], start):
        depth += (character in "(<") - (character in ")>")
        if depth == 0 or (depth == 1 and character == "|"):
            cuts.append(at)
        if depth == 0:
            break
    choices = [text[left + 1 : right] for left, right in itertools.pairwise(cuts)]
    return text[:start], choices, text[cuts[-1] + 1 :]


def every_choice(pattern: str) -> Iterator[str]:
    if "(" not in pattern:
        yield pattern
        return
    before, choices, after = split_group(pattern, "()")
    for choice in choices:
        yield from every_choice(before + choice + after)


def one_choice(pattern: str) -> str:
    # Seeded by the form itself, so that editing one pattern leaves the others' forms alone.
    rng = random.Random(pattern)
    while "<" in pattern:
        before, choices, after = split_group(pattern, "<>")
        pattern = before + choices[int(rng.random() * len(choices))] + after
    return pattern


def name_registers(form: str, kind: str | None) -> str:
    form = BARE_REGISTER.sub(lambda bare: f"{bare[0]}_{'pred' if bare[1] in 'pq' else kind}", form)
    if DEFINES_NAN.search(form):
        return FLOAT_RESULT.sub(lambda result: f"{result[1]}_b{width(result[2])}", form)
    return form


def forms(pattern: str, **names: str) -> Forms:
    for choice in every_choice(pattern):
        for words in itertools.product(*(words.split() for words in names.values())):
            values = dict(zip(names, words, strict=True))
            form = one_choice(Template(choice).substitute(values))
            yield name_registers(form, values.get("T"))
