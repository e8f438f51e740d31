"""Makes a native sandbox look to an evaluator as its own machine does."""

from __future__ import annotations

import os
import sys

from .. import patches

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def set_up(top: str, folder: str, setting: dict[str, Any]) -> None:
    """`folder` holds the project's copy, and the paths of `setting` are below `top`."""
    if setting["launch"] is not None:
        os.makedirs(f"{top}/{setting['launch']}", exist_ok=True)
        os.chdir(f"{top}/{setting['launch']}")
    for place, target in setting["links"]:
        _link(f"{top}/{place}", target)
    for name in setting["executables"]:
        if os.path.isfile(f"{folder}/{name}"):
            os.chmod(f"{folder}/{name}", 0o755)
    if setting["home"] is not None:
        os.environ["HOME"] = f"{top}/{setting['home']}"
    if paths := [f"{top}/{path}" for path in setting["import_paths"]]:
        sys.path += paths
        os.environ["PYTHONPATH"] = ":".join(filter(None, [os.environ["PYTHONPATH"], *paths]))
    patches.on_import("openai", lambda sdk: _lead_to_bridge(sdk, "OpenAI"))
    patches.on_import("anthropic", lambda sdk: _lead_to_bridge(sdk, "Anthropic"))


def _link(place: str, target: str) -> None:
    """Makes a link, unless the project's copy or an earlier link has filled its place."""
    if not os.path.lexists(place):
        os.makedirs(os.path.dirname(place), exist_ok=True)
        os.symlink(target, place)


def _lead_to_bridge(sdk: Any, name: str) -> None:
    """Has a vendor's clients take their address and key from the environment, whatever the evaluator passes."""

    def patch(client: Any) -> None:
        create = client.__init__

        def create_for_bridge(self: object, *args: object, **options: object) -> None:
            # A subclass, such as Azure's, has an address of another form.
            if type(self) is client:
                options.update(base_url=None, api_key=None)
            create(self, *args, **options)

        client.__init__ = create_for_bridge

    for client in (name, f"Async{name}"):
        if hasattr(sdk, client):
            patch(getattr(sdk, client))
