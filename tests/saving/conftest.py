import pytest

from tests.saving import models


@pytest.fixture(scope="package")
def cases():
    return models.every_case()
