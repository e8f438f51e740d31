"""Prints where this interpreter and its packages are, as JSON."""

import sys

del sys.path[0]  # The working folder may hold anything.

import json  # noqa: E402
import os  # noqa: E402
import site  # noqa: E402

packages = [*site.getsitepackages(), site.getusersitepackages()]
found = {
    "version": sys.version_info[:3],
    "executable": os.path.realpath(getattr(sys, "_base_executable", sys.executable)),
    "prefixes": sorted({sys.prefix, sys.base_prefix, os.path.realpath(sys.base_prefix)}),
    "scripts": os.path.join(sys.prefix, "bin"),
    # An editable install adds a project's own folder to the path, and that folder may hold answers.
    "packages": [folder for folder in sys.path if folder in packages],
}
print(json.dumps(found))
