"""The package's source, for tests that check all of it."""

import ast
import os
from functools import cache
from pathlib import Path

import fedgauge


@cache
def source_modules():
    """The syntax tree of each module, by its dotted name."""
    package, trees = Path(fedgauge.__file__).parent, {}
    for folder, _, names in os.walk(package, followlinks=True):
        for path in sorted(Path(folder, name) for name in names if name.endswith(".py")):
            module = ".".join(path.relative_to(package.parent).with_suffix("").parts)
            trees[module.removesuffix(".__init__")] = ast.parse(path.read_bytes())
    return trees
