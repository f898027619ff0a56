"""A process in which the tuner compiles and runs candidates. Its argument is the extension's path.

It loads the extension alone, since the package's import of NumPy would slow every start.
"""

import sys
from importlib.machinery import ExtensionFileLoader, ModuleSpec

if __name__ == "__main__":
    loader = ExtensionFileLoader("heddle._native", sys.argv[1])
    loader.create_module(ModuleSpec(loader.name, loader, origin=loader.path)).serve_tuner()
