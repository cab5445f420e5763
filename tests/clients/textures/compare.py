"""Runs every texture and surface case on the CUDA driver, and compares with an H100's recording."""

import argparse
import hashlib
import sys
from collections import defaultdict
from pathlib import Path

import calls
import cases
import numpy as np

RECORDING = Path(__file__).with_name("recorded.txt")
# In 256ths of a level. Everything else must agree in every bit.
GRADIENT_TOLERANCE = 2


def summary(name: str, results: calls.Words) -> list[str]:
    if name.startswith("gradients/"):
        return [str(level) for level in results]
    return [hashlib.sha256(results.tobytes()).hexdigest()[:16]]


def agree(name: str, ours: list[str], recorded: list[str]) -> bool:
    if name.startswith("gradients/"):
        pairs = zip(ours, recorded, strict=True)
        return all(abs(int(a) - int(b)) <= GRADIENT_TOLERANCE for a, b in pairs)
    return ours == recorded


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--record", action="store_true", help="rewrite the recording instead")
    parser.add_argument("--save", type=Path, help="also write every result to this .npz file")
    options = parser.parse_args()

    calls.start()
    parts: dict[str, list[calls.Words]] = defaultdict(list)
    for family in cases.FAMILIES:
        for name, result in family():
            parts[name].append(result.ravel())
    results = {name: np.concatenate(arrays) for name, arrays in parts.items()}
    if options.save:
        np.savez_compressed(options.save, allow_pickle=False, **results)
    ours = {name: summary(name, result) for name, result in results.items()}
    if options.record:
        RECORDING.write_text("".join(" ".join([name, *line]) + "\n" for name, line in ours.items()))
        return

    recorded = {name: line for name, *line in map(str.split, RECORDING.read_text().splitlines())}
    assert ours.keys() == recorded.keys(), "the cases have changed: record them again"
    different = [name for name, line in ours.items() if not agree(name, line, recorded[name])]
    cases_run = sum(map(len, parts.values()))
    print(
        f"{cases_run} cases in {len(ours)} groups, of which {len(different)} differ",
        *different,
        sep="\n",
    )
    sys.exit(bool(different))


if __name__ == "__main__":
    main()
