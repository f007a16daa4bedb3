import gc
import re

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from harness_tui.core.lazy_imports import defer_imports
from tests.support.fork_server import ForkedProcess
from tests.support.jitter import inject_delays
from tests.support.model_server import ModelServer
from tests.support.project import APIS, Project

defer_imports()  # as the command does
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
gc.set_threshold(20_000)  # the default threshold triggers GC too often with thousands of engines


@pytest.hookimpl(wrapper=True, optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Add one worker to `-n auto`, which uses the cores while other tests wait for timers and the disk."""
    return (yield) + 1


def pytest_addoption(parser):
    parser.addoption("--jitter", metavar="SEED", help="inject random delays, to expose races")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    with pytest.MonkeyPatch.context() as patches:
        if item.config.option.jitter:
            seed = f"{item.config.option.jitter} {item.nodeid}"
            inject_delays(seed, patches.setattr)
            patches.setattr(ForkedProcess, "jitter_seed", seed)
        return (yield)


def pytest_configure(config):
    """Keep Hypothesis from drawing the constants of imported modules, except in campaigns.

    Each worker would parse them all, and a seeded test's examples would depend on the tests that ran before it.
    """
    if config.option.markexpr != "campaign":
        providers._get_local_constants = lambda: providers._local_constants


def pytest_ignore_collect(collection_path, config):
    """Skip importing a test module if `-m` will deselect all its tests, since every worker imports every module."""
    expression = config.option.markexpr
    if not collection_path.match("test_*.py") or not re.fullmatch(r"(not )?\w+( and (not )?\w+)*", expression):
        return None
    source = collection_path.read_text(encoding="utf-8")
    module_marks = re.findall(r"(?m)^pytestmark = \[?pytest\.mark\.(\w+)", source)
    is_excluded = any(f"not {mark}" in expression.split(" and ") for mark in module_marks)
    return is_excluded or None


def pytest_collection_finish():
    gc.freeze()  # modules and test items live until exit


@pytest.fixture
async def project(tmp_path):
    """A scratch project. The test fails if any request broke the rules of its API."""
    with ModelServer(lambda request: project.handle_request(request)) as server:
        project = Project(tmp_path.resolve(), server, use_fork_server=True)
        yield project
        for driver in project.engines:
            await driver.close()
    assert not server.violations


@pytest.fixture(params=APIS)
def api(request, project):
    """Runs a test once for each model API."""
    project.api = request.param
    return request.param


@pytest.fixture(params=[APIS[0], *(pytest.param(name, marks=pytest.mark.campaign) for name in APIS[1:])])
def representative_api(request, project):
    """Runs a long test on the first model API in the suite, and on the others in the campaigns."""
    project.api = request.param
    return request.param
