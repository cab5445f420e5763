#!/usr/bin/env python3
# /// script
# requires-python = ">=3.11"
# dependencies = ["matplotlib"]
# ///
"""Times kernels beside NVIDIA's driver, and rewrites the table and chart of docs/performance.md.

Each folder is a family of launch files.
"""

import argparse
import re
import subprocess
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import matplotlib.pyplot as plt  # type: ignore[import-not-found, unused-ignore]

DOCS = Path(__file__).resolve().parent.parent / "docs"
ROW = re.compile(r"^(.+?) +([\d.]+) +[\d.]+% +([\d.]+) +[\d.]+% +([\d.]+) +agree$", re.MULTILINE)
TABLE = re.compile(r"(?<=<!-- kernels -->\n).*(?=<!-- end of kernels -->)", re.DOTALL)


class Row(NamedTuple):
    name: str
    ours: float
    cuda: float
    ratio: float


def measure(anywarp: list[str], folder: Path) -> list[Row]:
    command = [*anywarp, "bench", "--against-cuda", "--", *map(str, sorted(folder.rglob("*.toml")))]
    report = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    print(report.stdout, end="")
    report.check_returncode()
    rows = ROW.findall(report.stdout)
    return [Row(Path(name).stem, *map(float, figures)) for name, *figures in rows]


def table(families: dict[str, list[Row]]) -> str:
    lines = ["| Kernel | anywarp, ms | CUDA, ms | Ratio |", "|---|--:|--:|--:|"]
    for family, rows in families.items():
        mean = geometric_mean(row.ratio for row in rows)
        lines.append(f"| **{family}**, geometric mean | | | **{mean:.2f}** |")
        lines += [f"| `{r.name}` | {r.ours:.4f} | {r.cuda:.4f} | {r.ratio:.2f} |" for r in rows]
    return "\n".join(lines) + "\n"


def draw(families: dict[str, list[Row]]) -> None:
    count = sum(map(len, families.values()))
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "anywarp", "font.size": 9})
    figure, axes = plt.subplots(figsize=(7, 1 + count / 6), layout="constrained")
    for family, rows in families.items():
        ranked = sorted(rows, key=lambda row: row.ratio)
        axes.barh([r.name for r in ranked], [r.ratio - 1 for r in ranked], left=1, label=family)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xscale("log")
    ticks = [0.125, 0.25, 0.5, 1, 2, 4]
    axes.set_xticks(ticks, map(str, ticks))
    axes.minorticks_off()
    axes.set(xlabel="anywarp's time over CUDA's (left is faster)", ylim=(count, -1))
    axes.legend()
    figure.savefig(DOCS / "performance.svg", metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--anywarp", help="the program to run, in place of a release build")
    args = parser.parse_args()
    anywarp = [args.anywarp] if args.anywarp else ["cargo", "run", "--release", "--"]
    families = {folder.resolve().name: measure(anywarp, folder) for folder in args.folders}
    page = DOCS / "performance.md"
    page.write_text(TABLE.sub(lambda _: table(families), page.read_text()))
    draw(families)


if __name__ == "__main__":
    main()
