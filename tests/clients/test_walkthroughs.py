"""Instructions that a person follows line by line: our tutorial, Kafka's quickstart and Kafka's container example."""

import re
from contextlib import closing

import pytest

from harness import ROOT
from harness.wait import wait_for
from sandbox import Sandbox

INTERNAL_TOPICS = {
    "offsets.topic.replication.factor": 1,
    "share.coordinator.state.topic.min.isr": 1,
    "share.coordinator.state.topic.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.state.log.replication.factor": 1,
}
# What the config/server.properties of Kafka 4 sets.
SHIPPED_SETTINGS = INTERNAL_TOPICS | {
    "advertised.listeners": "PLAINTEXT://localhost:9092,CONTROLLER://localhost:9093",
    "controller.listener.names": "CONTROLLER",
    "controller.quorum.bootstrap.servers": "localhost:9093",
    "inter.broker.listener.name": "PLAINTEXT",
    "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,"
    + ",".join(f"{protocol}:{protocol}" for protocol in ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")),
    "listeners": "PLAINTEXT://:9092,CONTROLLER://:9093",
    "log.dirs": "/tmp/kraft-combined-logs",
    "log.retention.check.interval.ms": 300_000,
    "log.retention.hours": 168,
    "log.segment.bytes": 1 << 30,
    "node.id": 1,
    "num.io.threads": 8,
    "num.network.threads": 3,
    "num.partitions": 1,
    "num.recovery.threads.per.data.dir": 2,
    "process.roles": "broker,controller",
    "socket.receive.buffer.bytes": 100 << 10,
    "socket.request.max.bytes": 100 << 20,
    "socket.send.buffer.bytes": 100 << 10,
}
CLUSTER_ID = "4L6g3nShT-eMCtK--X86sw"
NODES = (1, 2, 3)


@pytest.fixture(autouse=True)
def observer():
    """These tests start their own nodes."""


@pytest.fixture
def shell(binary, tmp_path):
    with closing(Sandbox(binary, tmp_path)) as sandbox:
        yield sandbox


def shows(output, expected):
    """Whether the lines match in some order, padding apart. `...` stands for anything."""
    lines = [" ".join(line.split()) for line in output.splitlines() if line.strip()]
    for pattern in expected.splitlines():
        regex = ".*".join(map(re.escape, " ".join(pattern.split()).split("...")))
        if not (found := next((line for line in lines if re.fullmatch(regex, line)), None)):
            return False
        lines.remove(found)
    return not lines


def test_tutorial(shell):
    steps = re.findall(r"```sh\n(.*?)```(?:\s*```text\n(.*?)```)?", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)
    assert len(steps) >= 10
    for commands, expected in steps:

        def prints_that(commands=commands, expected=expected):
            status, output = shell.attempt(commands)
            print(f"$ {commands}{output}")
            return status == 0 and (not expected or shows(output, expected))

        # A person would look again.
        if "--describe" in commands:
            wait_for(f"{commands} to print\n{expected}", prints_that)
        else:
            assert prints_that()
    assert shell.run("jobs -r") == ""


def test_kafkas_quickstart(shell):
    (shell.directory / "kafka/config").mkdir(parents=True)
    settings = "".join(f"{name}={value}\n" for name, value in SHIPPED_SETTINGS.items())
    (shell.directory / "kafka/config/server.properties").write_text(settings)
    # With job control, a job stands in for another terminal, and `kill -INT` for Ctrl-C there.
    shell.run("cd kafka; logboom link bin; set -m")

    shell.run('KAFKA_CLUSTER_ID="$(bin/kafka-storage.sh random-uuid)"')
    shell.run("bin/kafka-storage.sh format --standalone -t $KAFKA_CLUSTER_ID -c config/server.properties")
    shell.run("bin/kafka-server-start.sh config/server.properties &>/tmp/server & server=$!")
    shell.wait_for_text("server", f"of cluster {shell.run('echo $KAFKA_CLUSTER_ID').strip()} is ready")

    events, node = "--topic quickstart-events", "--bootstrap-server localhost:9092"
    assert shell.run(f"bin/kafka-topics.sh --create {events} {node}") == "Created topic quickstart-events.\n"
    assert "Leader: 1" in shell.run(f"bin/kafka-topics.sh --describe {events} {node}")
    shell.run(f"bin/kafka-console-producer.sh {events} {node} < <(echo one; echo two; sleep infinity) & producer=$!")
    shell.run(f"bin/kafka-console-consumer.sh {events} --from-beginning {node} &>/tmp/consumer & consumer=$!")
    shell.wait_for_text("consumer", "one\ntwo\n")
    shell.attempt("kill -INT $producer $consumer; wait $producer $consumer")
    shell.wait_for_text("consumer", "Processed a total of 2 messages")
    shell.run("kill -INT $server; wait $server")
    assert "WARN" not in (shell.directory / "server").read_text()


def test_the_stop_script_spares_a_process_that_has_a_dead_nodes_pid(binary, tmp_path):
    # Pids begin anew in each sandbox, as they do after a reboot.
    with closing(Sandbox(binary, tmp_path)) as before:
        before.run("logboom link bin; for _ in {1..20}; do env true; done")
        pid = before.run("bin/kafka-server-start.sh /dev/null &>server & echo $!").strip()
        before.wait_for_text("server", "is ready")
        before.attempt(f"kill -9 {pid}; wait {pid}")
    assert list(tmp_path.glob("logs/*.running"))
    with closing(Sandbox(binary, tmp_path)) as after:
        after.run(f"until (( ${{!:-0}} >= {pid} )); do sleep infinity & done")
        assert after.attempt("bin/kafka-server-stop.sh") == (1, "No kafka server to stop\n")
        assert pid in after.run("jobs -rp").split()
    assert not list(tmp_path.glob("logs/*"))


def container_variables(node):
    """What Kafka's example of three combined nodes gives the container kafka-NODE."""
    settings = INTERNAL_TOPICS | {
        "advertised.listeners": f"PLAINTEXT://kafka-{node}:19092,PLAINTEXT_HOST://localhost:{node + 1}9092",
        "controller.listener.names": "CONTROLLER",
        "controller.quorum.voters": ",".join(f"{n}@kafka-{n}:9093" for n in NODES),
        "group.initial.rebalance.delay.ms": 0,
        "inter.broker.listener.name": "PLAINTEXT",
        "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,PLAINTEXT_HOST:PLAINTEXT",
        "listeners": "PLAINTEXT://:19092,CONTROLLER://:9093,PLAINTEXT_HOST://:9092",
        "log.dirs": "/tmp/kraft-combined-logs",
        "node.id": node,
        "process.roles": "broker,controller",
    }
    variables = (f"KAFKA_{name.upper().replace('.', '_')}={value}" for name, value in settings.items())
    return f"CLUSTER_ID={CLUSTER_ID} {' '.join(variables)}"


def test_kafkas_three_containers(shell):
    hosts = "".join(f"192.0.2.{node} kafka-{node}\n" for node in NODES)
    (shell.directory / "hosts").write_text(f"127.0.0.1 localhost\n{hosts}")
    shell.run("""
        mount --bind hosts /etc/hosts
        mount -t tmpfs none /run
        ip link add name compose up type bridge
        ip address add 192.0.2.254/24 dev compose
    """)
    for node in NODES:
        shell.run(f"""
            mkdir -p kafka-{node}/.path
            ip netns add kafka-{node}
            ip link add name to-{node} master compose up type veth peer name eth0 netns kafka-{node}
            ip -n kafka-{node} address add 192.0.2.{node}/24 dev eth0
            ip -n kafka-{node} link set eth0 up
            ip -n kafka-{node} link set lo up
        """)

    def container(node, secret=""):
        own_tmp = f"mount --rbind .path kafka-{node}/.path && mount --rbind kafka-{node} /tmp"
        return (
            f"{secret} {container_variables(node)} ip netns exec kafka-{node} sh -c '{own_tmp} && exec logboom serve'"
        )

    for node in NODES:
        status, output = shell.attempt(container(node))
        assert (status, "LOGBOOM_CLUSTER_SECRET" in output) == (1, True), output
    assert not list(shell.directory.glob("kafka-*/kraft-combined-logs"))

    for node in NODES:
        shell.run(f"{container(node, 'LOGBOOM_CLUSTER_SECRET=three-of-us')} &>log-{node} &")
    for node in NODES:
        shell.wait_for_text(f"log-{node}", f"node {node} of cluster {CLUSTER_ID} is ready")
    topic = "--topic replicated --bootstrap-server"
    shell.run(f"logboom topics --create --replication-factor 3 {topic} kafka-1:19092")
    shell.run(f"echo across | logboom console-producer {topic} kafka-2:19092")
    assert "across\n" in shell.run(f"logboom console-consumer --from-beginning --max-messages 1 {topic} kafka-3:19092")
    assert re.search(r"Isr: \d,\d,\d", shell.run(f"logboom topics --describe {topic} kafka-1:19092"))
    assert "broker 2 at localhost:39092" in shell.run("kcat -L -b kafka-2:9092")
