"""Fixtures: real daemons on private sockets, on the GPU where there is one and else on sim."""

import pytest
from harness import DEVICE, Daemon
from installing import make


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a real GPU")
    config.addinivalue_line("markers", "sim: tests the sim device itself")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and DEVICE == "sim":
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session")
def daemon(tmp_path_factory):
    """One daemon for the tests that leave it as they found it."""
    with Daemon(tmp_path_factory.mktemp("d")) as running:
        yield running


@pytest.fixture
def client(daemon):
    with daemon.connect() as connection:
        yield connection


@pytest.fixture
def start_daemon(tmp_path_factory):
    """Starts private daemons: start_daemon(device="none", limits={...}, folder=earlier.folder)."""
    started = []

    def start(folder=None, **options):
        started.append(Daemon(folder or tmp_path_factory.mktemp("d"), **options))
        return started[-1]

    yield start
    for running in started:
        running.stop()


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    """An installation, under a name that needs quoting."""
    folder = tmp_path_factory.mktemp("i") / "a b&c"
    make("install", f"PREFIX={folder}")
    return folder
