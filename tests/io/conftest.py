import pytest

from tests.io import models


@pytest.fixture(scope="package")
def cases():
    return models.every_case()
