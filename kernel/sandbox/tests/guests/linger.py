"""Leaves a child that quits its parent, group and session, and holds a lock on the file `held` while it lives."""

import contextlib
import fcntl
import os
import sys
import time

held = os.open("held", os.O_WRONLY | os.O_CREAT)
fcntl.flock(held, fcntl.LOCK_EX)
if os.fork() == 0:
    with contextlib.suppress(OSError):
        os.setsid()
    if os.fork() == 0:
        os.setpgid(0, 0)
        os.mkdir("started")
        time.sleep(100)
    os._exit(0)
while not os.path.exists("started"):
    time.sleep(0.01)
time.sleep(float(sys.argv[1]))
