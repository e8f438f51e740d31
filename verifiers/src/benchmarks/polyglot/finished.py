"""An exercise's conftest.py: prints a sign only once every test has run and passed."""

from typing import Any


def pytest_terminal_summary(terminalreporter: Any) -> None:
    passed = {report.nodeid for report in terminalreporter.stats.get("passed", [])}
    if len(passed) == terminalreporter._session.testscollected > 0:
        terminalreporter.write_line("<canary>")
