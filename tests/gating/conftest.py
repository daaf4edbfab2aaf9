from tests.optimizer.conftest import shop  # noqa: F401
