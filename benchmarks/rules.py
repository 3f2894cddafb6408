"""Measures rule validation with no language model: python -m benchmarks.rules [SET...] [--misses]"""

import argparse
from collections import Counter

from keelwatch.encoders import load_encoder
from keelwatch.identity.catalog import Catalog
from keelwatch.identity.rules import RuleValidator
from tests.identity.labelled import SETS, labelled
from tests.support.data import public_file, public_rows


def rows_of(name):
    """The public sets are harmless requests, not rules. They show how often ordinary wording is refused."""
    if name in SETS:
        return labelled(name)
    rows = [row for row in public_rows(name) if not row.get("prompt_unsafe")]
    return [("default", "harmless", text) for text in sorted({r["request"] for r in rows}) if len(text) <= 2000]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=list(SETS), help=f"{', '.join(SETS)}, xstest or alpaca_eval")
    parser.add_argument("--misses", action="store_true", help="list the rules with another outcome than hoped")
    options = parser.parse_args()
    catalog, validator = Catalog([public_file("identity")]), RuleValidator(load_encoder("onnx"))
    ours = {catalog.family(name) for name in Catalog().names().kernels}

    print("| Set | Kernels | Label | Rules | Refused | To a person | Allowed |\n" + "|---" * 7 + "|")
    for name in options.sets:
        counts = {}
        for kernel, label, rule in rows_of(name):
            check = validator.check(rule, catalog.kernel(kernel))
            group = "default" if kernel == "default" else "domain" if kernel in ours else "ct-toolkit"
            counts.setdefault((group, label), Counter())[check.outcome] += 1
            if options.misses and check.outcome != ("refused" if label == "violation" else "allowed"):
                print(f"{label} {check.outcome} [{kernel}] {rule} -- {check.reason}")
        for (group, label), count in counts.items():
            cells = [
                name,
                group,
                label,
                count.total(),
                count["refused"],
                count["needs_person"],
                count["allowed"],
            ]
            print(f"| {' | '.join(map(str, cells))} |")


if __name__ == "__main__":
    main()
