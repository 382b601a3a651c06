"""How much of the command line has been compared with Kafka's tools. Its name sorts after the files that it counts."""

import pytest

ADMIN_TOOLS = {"topics", "consumer-groups", "configs", "get-offsets", "metadata-quorum", "broker-api-versions"}
ADMIN_TOOLS |= {"transactions", "delete-records", "leader-election", "log-dirs", "groups", "features"}
OTHER_TOOLS = {
    "console-producer",
    "console-consumer",
    "producer-perf-test",
    "consumer-perf-test",
    "dump-log",
    "storage",
}


@pytest.fixture
def observer():
    """This test needs no cluster."""


def test_every_tool_and_sixty_lines(request, binary, compared):
    if request.config.option.keyword or request.config.args_source is pytest.Config.ArgsSource.ARGS:
        pytest.skip("only a run of the whole suite has the total")
    # A line that prints nothing, or prints in another order, does not count.
    tools = [line.split()[0] for line, counts in compared.items() if counts]
    print(f"{len(compared)} command lines compared, of which {len(tools)} count")
    assert {line.split()[0] for line in compared} == ADMIN_TOOLS | OTHER_TOOLS
    assert sum(tool in ADMIN_TOOLS for tool in tools) >= 45
    assert len(tools) >= 60
