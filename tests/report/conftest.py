"""Fixtures for the report tests."""

import pytest

from tests.support import reports


@pytest.fixture(scope="module")
def markup_result():
    return reports.make_markup_result()
