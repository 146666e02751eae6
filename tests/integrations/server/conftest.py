import pytest_asyncio

from ...harness.editor import editor_session


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def _session():
    async with editor_session() as editor:
        yield editor


@pytest_asyncio.fixture(loop_scope="module")
async def editor(_session):
    """One server for a module's tests, with no documents open."""
    yield _session
    for uri in list(_session.texts):
        _session.close(uri)
    _session.messages.clear()
