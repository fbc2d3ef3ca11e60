"""Waiting on a cluster. A check holds when it returns something true; a missing key or object counts as false."""

import time

import pytest

from bulkhead.kube.client.rest import ApiError


def eventually(check, what="", timeout=45):
    """Return the check's first true result."""
    __tracebackhide__ = True
    start = time.monotonic()
    while True:
        result, seen = _attempt(check)
        if result:
            return result
        waited = time.monotonic() - start
        if waited > timeout:
            pytest.fail(f"{what or 'the check'} did not hold within {timeout} s. Last seen: {seen!r}")
        time.sleep(min(0.05 + waited / 10, 0.3))


def consistently(check, what="", seconds=2):
    __tracebackhide__ = True
    start = time.monotonic()
    while True:
        waited = time.monotonic() - start
        result, seen = _attempt(check)
        if not result:
            pytest.fail(f"{what or 'the check'} stopped holding after {waited:.1f} s: {seen!r}")
        if waited > seconds:
            return result
        time.sleep(0.2)


def _attempt(check):
    try:
        result = check()
    except (AssertionError, LookupError) as error:
        return None, error
    except ApiError as error:
        if error.status != 404 and not error.transient:
            raise
        return None, error
    return result, result
