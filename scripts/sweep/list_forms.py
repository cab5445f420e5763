#!/usr/bin/env python3
"""Rewrites tests/sweep/*.txt with the forms of table.py that ptxas accepts. Needs no GPU.

Forms that were there already keep their recorded digests.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from patterns import width
from table import FAMILIES

SWEEP = Path(__file__).resolve().parents[2] / "tests" / "sweep"
UNRECORDED = "--------"
REGISTER = re.compile(r"\b[a-z]\d*_([a-z0-9]+)\b")


def written_out(form: str) -> str:
    def repeat(found: re.Match[str]) -> str:
        return found[2].join(found[3].replace("#", str(it)) for it in range(int(found[1])))

    return re.sub(r"<(\d+)([,;])([^>]*)>", repeat, form)


def declarations(forms: list[str]) -> str:
    widths = {name[0]: width(name[1]) for form in forms for name in REGISTER.finditer(form)}
    return " ".join(f".reg .{f'b{w}' if w > 1 else 'pred'} {name};" for name, w in widths.items())


def accepted(ptxas: str, forms: list[str]) -> list[str]:
    """Assembles the forms, a line each, and drops the lines with errors until there are none."""
    head, tail = (SWEEP / "frame.ptx").read_text().split("// FORMS")
    first_line = head.count("\n") + 2
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "forms.ptx")
        while True:
            code = [written_out(form) for form in forms]
            path.write_text(head + declarations(code) + "\n" + ";\n".join([*code, tail]))
            command = [ptxas, "-O0", "--gpu-name=sm_90a", path.name]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
            if done.returncode == 0:
                return forms
            lines = {int(line) for line in re.findall(r"line (\d+); (?:error|fatal)", done.stderr)}
            kept = [form for line, form in enumerate(forms, first_line) if line not in lines]
            if kept == forms:
                sys.exit(done.stderr)
            forms = kept


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ptxas", default="ptxas", help="the assembler, of CUDA 12.9 or later")
    parser.add_argument("families", nargs="*", help="the files to rewrite, if not all")
    arguments = parser.parse_args()

    for family in FAMILIES:
        path = SWEEP / f"{family.__name__.rstrip('_')}.txt"
        if arguments.families and path.stem not in arguments.families:
            continue
        lines = path.read_text().splitlines() if path.exists() else []
        digests = {form: digest for digest, form in (line.split(" ", 1) for line in lines)}
        candidates = list(dict.fromkeys(family()))
        forms = accepted(arguments.ptxas, candidates)
        path.write_text("".join(f"{digests.get(form, UNRECORDED)} {form}\n" for form in forms))
        print(f"{path.name}: {len(forms)} of {len(candidates)} forms", flush=True)


if __name__ == "__main__":
    main()
