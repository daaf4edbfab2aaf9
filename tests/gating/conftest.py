from tests.optimizer.conftest import _optimized, optimized, shop  # noqa: F401
