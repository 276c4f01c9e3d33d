import pytest

from tests.kube.controller.objects import Team


@pytest.fixture
def team(client, namespace):
    return Team(client, namespace)
