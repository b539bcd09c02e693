"""The tests that every source must pass. Unlike the rest of `discovery.testing`, needs pytest."""

import pytest

pytest.register_assert_rewrite("discovery.testing.contract.suite")

from discovery.testing.contract.harness import Capability  # noqa: E402
from discovery.testing.contract.suite import SourceContract  # noqa: E402

__all__ = ["Capability", "SourceContract"]
