import pytest

from tests.controller.objects import Team


@pytest.fixture
def team(client, namespace):
    return Team(client, namespace)
