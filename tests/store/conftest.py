from contextlib import ExitStack, closing

import pytest

from avfeat.extraction.producer import Producer


@pytest.fixture(scope="session")
def idle_producers():
    with ExitStack() as stack:
        yield stack, {}


@pytest.fixture
def warm(monkeypatch, idle_producers):
    """`extract` as it is, but its networks and decoder processes live on from one call to the next."""
    stack, idle = idle_producers

    class Lent:
        def __init__(self, recipe, ray=None):
            self.pool = idle.setdefault(repr(recipe), [])
            self.producer = self.pool.pop() if self.pool else stack.enter_context(closing(Producer(recipe)))

        def __getattr__(self, name):
            return getattr(self.producer, name)

        def close(self):
            self.pool.append(self.producer)

    monkeypatch.setattr("avfeat.api.extract.Producer", Lent)
