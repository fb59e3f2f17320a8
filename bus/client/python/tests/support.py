import time

WAIT_TIMEOUT = 120


def wait_until(condition):
    """Returns the first true value of condition."""
    deadline = time.monotonic() + WAIT_TIMEOUT
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the condition was false for {WAIT_TIMEOUT} s"
        time.sleep(0.02)
    return value
