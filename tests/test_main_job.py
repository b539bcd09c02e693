"""Three processes share topics and partitions that are created while they run."""

import pytest

from tests.cli.main_job import check_main_job
from tests.cli.running import example


@pytest.mark.parametrize("program", ["tenants", "own_consumer"])
def test_every_record_is_read_once_by_its_owner(kafka, name, program):
    check_main_job(kafka, name, example(program))
