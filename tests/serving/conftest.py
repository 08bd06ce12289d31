import pytest

from tests.serving.kit import Scripted


@pytest.fixture
def server():
    """Starts a scripted server with the given flags."""
    started = []

    def start(flags=""):
        started.append(Scripted(flags))
        return started[-1]

    yield start
    for one in started:
        one.process.kill()
        one.process.communicate()
