"""The conformance suite of `Host`. To test another implementation, add a fixture for it to `HOST_FIXTURES`.

A case uses only the `host` and `root` fixtures. It never opens a path itself, since the host may have another file
system: `tests/host/conformance/support.py` creates and reads files through the host.
"""

import pytest

from tests.support.cluster import ScratchCluster
from tests.support.serializing_host import SerializingHost

HOST_FIXTURES = ["local_host", "serializing_host", pytest.param("cluster_host", marks=pytest.mark.slow)]
"""Each returns a host, and an empty directory on it that is the working directory of the agent `lead`."""


@pytest.fixture
async def engine_session(project):
    return (await project.open_engine()).session


@pytest.fixture
def local_host(engine_session):
    return engine_session.host, engine_session.paths.workspace


@pytest.fixture
def serializing_host(local_host):
    host, root = local_host
    return SerializingHost(host), root


@pytest.fixture(scope="package")
def machines(tmp_path_factory):
    with ScratchCluster(tmp_path_factory.mktemp("cluster"), [tmp_path_factory.getbasetemp()]) as cluster:
        yield cluster.start()


@pytest.fixture
def cluster_project(project, machines):
    project.commit_all()
    machines.configure_project(project)


@pytest.fixture
async def cluster_host(cluster_project, engine_session, project):
    """A lease on a worker that has its own file tree. The directory is its mirror of the workspace."""
    async with project.engines[0].engine.services.get_slots().use_check_slot(()) as host:
        yield host, host.translate_path(engine_session.paths.workspace)


@pytest.fixture(params=HOST_FIXTURES)
def host_and_root(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def host(host_and_root):
    return host_and_root[0]


@pytest.fixture
def root(host_and_root):
    return host_and_root[1]
