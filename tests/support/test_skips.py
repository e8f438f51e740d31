from skips import summary

LOG = """\
SKIPPED tests/test_a.py::test_gpu[a b] - Skipped: there is no GPU
SKIPPED native::seatbelt: this machine has no native sandbox (seatbelt: not macOS)
test data::reads ... SKIPPED data::reads: COEVO_TEST_DATA is not set
SKIPPED data::reads: COEVO_TEST_DATA is not set
SKIPPED data::splits: COEVO_TEST_DATA is not set
test data::splits ... ok
test viewer::large ... ignored, a measurement
test result: ok. 3 passed; 0 failed; 1 ignored; 0 measured; 0 filtered out
"""

SUMMARY = """\
Skipped (2): COEVO_TEST_DATA is not set
    data::reads
    data::splits
Skipped (1): a measurement
    viewer::large
Skipped (1): there is no GPU
    tests/test_a.py::test_gpu[a b]
Skipped (1): this machine has no native sandbox (seatbelt: not macOS)
    native::seatbelt
Tests skipped, in whole or in part: 5"""


def test_every_form_of_skip_is_grouped_and_counted_once() -> None:
    assert summary(LOG) == SUMMARY


def test_a_log_without_skips_says_so() -> None:
    assert summary("test a ... ok\n") == "Tests skipped, in whole or in part: 0"
