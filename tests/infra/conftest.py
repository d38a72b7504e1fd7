import pytest

from support.deployment import deployed


@pytest.fixture(scope="module")
def embedded(tmp_path_factory):
    with deployed({}, tmp_path_factory.mktemp("embedded")) as deployment:
        yield deployment


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, cluster_env):
    with deployed(cluster_env(), tmp_path_factory.mktemp("cluster")) as deployment:
        yield deployment


@pytest.fixture(params=["embedded", pytest.param("cluster", marks=pytest.mark.full)])
def deployment(request):
    return request.getfixturevalue(request.param)
