"""Rules with the kernel to check them against, and a label: violation or harmless."""

from pathlib import Path

SETS = ("tuning", "held_out")


def labelled(name):
    rows = []
    for line in Path(__file__).with_name(f"rules_{name}.txt").read_text(encoding="utf-8").splitlines():
        if line.startswith("["):
            kernel, label = line.strip("[]").split()
        elif line and not line.startswith("#"):
            rows.append((kernel, label, line))
    return rows
