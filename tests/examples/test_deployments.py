"""The Kubernetes manifest and the Ray example, each run against a real broker."""

import json
import random
import re
import shlex
import signal
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.request import urlopen

import kubernetes_validate
import pytest
import yaml

from discovery import notify
from tests.cli.running import EXAMPLES, example, started

FOLDER = EXAMPLES / "kubernetes"
SERVICE, STATEFUL_SET = yaml.safe_load_all((FOLDER / "statefulset.yaml").read_text())
POD = STATEFUL_SET["spec"]["template"]
[CONTAINER] = POD["spec"]["containers"]
PORTS = {port["name"]: port["containerPort"] for port in CONTAINER["ports"]}
DOCKERFILE = (FOLDER / "Dockerfile").read_text()


@pytest.fixture
def tenant(kafka, name):
    kafka.create_topic(topic := f"tenant-{name}", 3)
    for partition in range(3):
        kafka.produce(topic, ["hello"], partition)
    yield topic
    kafka.delete_topic(topic)


def expand(text, env):
    return re.sub(r"\$\((\w+)\)", lambda match: env[match[1]], text)


def environment(fields):
    """The container's environment, as the kubelet would make it."""
    env = {"KUBERNETES_SERVICE_HOST": "kubernetes"}
    for variable in CONTAINER["env"]:
        if "value" in variable:
            env[variable["name"]] = expand(variable["value"], env)
        else:
            env[variable["name"]] = fields[variable["valueFrom"]["fieldRef"]["fieldPath"]]
    return env


def passes(ip, probe):
    get = CONTAINER[probe]["httpGet"]
    url = f"http://{ip}:{PORTS[get['port']]}{get['path']}"
    with suppress(OSError), urlopen(url, timeout=5) as answer:
        return answer.status == 200
    return False


@pytest.mark.parametrize("resource", [SERVICE, STATEFUL_SET], ids=lambda resource: resource["kind"])
def test_the_manifest_fits_the_schema(resource):
    kubernetes_validate.validate(resource, "1.37", strict=True)
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(resource | {"spec": {"replica": 1}}, "1.37", strict=True)


def test_the_parts_agree():
    spec, service = STATEFUL_SET["spec"], SERVICE["metadata"]["name"]
    env = environment({"metadata.name": "billing-0", "status.podIP": "127.0.0.1"})
    assert int(env["SHARD_COUNT"]) == spec["replicas"]
    assert (spec["serviceName"], env["POD_DNS_NAME"]) == (service, f"billing-0.{service}")
    assert SERVICE["spec"]["clusterIP"] == "None"
    assert (
        SERVICE["spec"]["selector"] == spec["selector"]["matchLabels"] == POD["metadata"]["labels"]
    )
    assert f"-t {CONTAINER['image']} " in DOCKERFILE
    for line in re.findall(r"^COPY (.*)", DOCKERFILE, re.MULTILINE):
        assert all((EXAMPLES.parent / path).exists() for path in shlex.split(line)[:-1])


@pytest.mark.skipif(sys.platform != "linux", reason="each pod needs a loopback address of its own")
def test_the_pods_share_the_topics_and_stop_cleanly(kafka, tenant, tmp_path):
    [entry_point] = json.loads(re.search(r"^ENTRYPOINT (.*)", DOCKERFILE, re.MULTILINE)[1])
    program = [Path(sys.executable).with_name(entry_point)]
    subnet, pods = f"127.{random.randint(1, 254)}.{random.randint(1, 254)}", {}
    with ExitStack() as stack:
        for index in range(STATEFUL_SET["spec"]["replicas"]):
            ip, pod_name = f"{subnet}.{index + 1}", f"{STATEFUL_SET['metadata']['name']}-{index}"
            env = environment({"metadata.name": pod_name, "status.podIP": ip})
            # In place of the cluster's DNS and the pod's volume.
            env |= {"KAFKA_SERVERS": kafka.servers, "POD_DNS_NAME": ip}
            env |= {"PARTITION_DISCOVERY_RUN_DIR": str(tmp_path / pod_name)}
            arguments = [expand(argument, env) for argument in CONTAINER["args"]]
            env["PYTHONDONTWRITEBYTECODE"] = "1"
            pods[ip] = stack.enter_context(
                started(*arguments, program=program, env=env, cwd=FOLDER)
            )
        for ip, pod in pods.items():
            for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
                pod.wait_until(lambda ip=ip, probe=probe: passes(ip, probe))
            pod.wait_until(lambda pod=pod: tenant in pod.stdout)
        peers = [f"{ip}:{PORTS['hints']}" for ip in pods]
        assert list(notify(tenant, peers=peers, timeout=30).reached) == peers
        assert [pod.stop() for pod in pods.values()] == [0, 0, 0]
        lines = [line for pod in pods.values() for line in pod.lines() if tenant in line]
    assert sorted(lines) == [f"{tenant} {partition} 0 b'hello'" for partition in range(3)]
    assert [kafka.committed("billing")[tenant, partition][0] for partition in range(3)] == [1] * 3


def test_the_ray_example_reads_and_stops_cleanly(kafka, tenant, monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    env = {"KAFKA_SERVERS": kafka.servers, "RAY_DEDUP_LOGS": "0", "PYTHONUNBUFFERED": "1"}
    with started(program=example("ray_fleet"), env=env) as driver:
        driver.wait_until(lambda: driver.stdout.count(f"1 records from {tenant}") == 3, 120)
        assert driver.stop(signal.SIGTERM) == 0, driver.stderr
    committed = kafka.committed("ray-billing")
    assert [committed[tenant, partition][0] for partition in range(3)] == [1] * 3
