"""`./try`: asks the driver to run the program on training items, and prints what came of it."""

import json
import sys
import urllib.request


def main(url: str, key: str, *items: str) -> None:
    body = json.dumps({"items": items}).encode()
    request = urllib.request.Request(url, body, {"Authorization": f"Bearer {key}"})
    with urllib.request.urlopen(request) as response:
        result = json.load(response)
    print(result["text"])
    sys.exit(0 if result["ok"] else 1)


if __name__ == "__main__":
    main(*sys.argv[1:])
