import pytest

from tests.support.shop import needs_examples, write_shop


@pytest.fixture
def shop(folder, serve):
    """shop(script, ...) writes the project and returns its model's server."""

    def make(script=needs_examples, **options):
        server = serve(script)
        write_shop(folder, server.url, **options)
        return server

    return make
