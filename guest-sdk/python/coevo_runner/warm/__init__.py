"""The warm start of native guests on Linux: a template imports packages once, and each guest is forked from it.

Unlike the rest of the runner, this package is trusted, because it confines each guest before the guest's job arrives.

| Module | Job |
|---|---|
| `template` | Imports the packages, forks each guest, and confines it |
| `namespaces` | Makes each guest's namespaces, under bubblewrap |
| `randomness` | Gives each guest random state of its own |
| `system` | The system calls that Python has no function for |
"""
