"""Prints, as JSON, where Python finds the modules of a project that lie outside Python's own folders.

Those are installed editable, or are on `PYTHONPATH`. The arguments are the names that the project imports. No module's
own code is run.
"""

import sys

del sys.path[0]  # The working folder may hold anything.

import _json  # noqa: E402 - `json` takes longer to import than all the rest
import importlib.util  # noqa: E402
import os  # noqa: E402
import site  # noqa: E402

OWN_FOLDERS = (*site.getsitepackages(), site.getusersitepackages(), os.path.dirname(os.__file__))


def locate(name: str) -> "str | None":
    try:
        spec = importlib.util.find_spec(name)
    except Exception:
        return None
    if spec is None:
        return None
    places = [*(spec.submodule_search_locations or ()), spec.origin if spec.has_location else None]
    place = next((place for place in places if place and os.path.exists(place)), None)
    if place is None or place.startswith(tuple(folder + os.sep for folder in OWN_FOLDERS)):
        return None
    return os.path.realpath(place)


found = ((name, locate(name)) for name in sys.argv[1:])
quote = _json.encode_basestring_ascii
print("\n{" + ",".join(f"{quote(name)}:{quote(place)}" for name, place in found if place) + "}")
