"""Show or clear the cache of compiled builds. Installed runtimes stay."""

import argparse

from opparity.harness.basics.errors import Exit
from opparity.harness.basics.paths import cache_root
from opparity.harness.runtimes import cache


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=["show", "clear"], default="show")


def run(args: argparse.Namespace) -> int:
    sizes = [size for _, size, _ in cache.entries()]
    if args.action == "clear":
        cache.clear()
    verb = "Removed" if args.action == "clear" else "Cached:"
    print(f"{verb} {len(sizes):,} files, {sum(sizes) / 2**20:,.1f} MiB, in {cache_root()}")
    return Exit.OK
