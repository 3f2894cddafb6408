"""The Helm chart, as far as it can be tried with no node and no container."""

import contextlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

from keelwatch.client.api import Api
from keelwatch.errors import KeelwatchError
from keelwatch.provenance.bundles import verify_bundle
from keelwatch.provenance.notes import PublicKey
from keelwatch.settings import load_settings
from keelwatch.stream_agents.topology import STAGES
from tests.support.data import ROOT
from tests.support.kubernetes import CHART, ApiServer, Pod, helm, project, rendered
from tests.support.processes import until
from tests.support.traffic import traffic

TEXT = 'no: "{{ fail 1 }}" $(HOME) <no value> \\n \'\'\' """ é 你好 🙂\n---\n\t# end\n'
EVERY_VALUE = {
    "image": {"pullSecrets": ["registry"]},
    "settings": {
        "false_alarm_every": 10**12,
        "agents": [{"id": "007", "system_prompt": TEXT, "labels": {"a.b c": "true"}, "thresholds": [0, 0.5, 1]}],
    },
    "identity": {"shop_kernel.yaml": TEXT},
    "secrets": {"apiEnv": ["sso"], "files": ["kafka.tls"]},
    "env": [{"name": "HTTPS_PROXY", "value": "http://proxy:3128"}],
    "models": {"download": True, "volume": {"persistentVolumeClaim": {"claimName": "models"}}},
    "api": {"replicas": None},
    "workers": {"groups": {"score": {"stages": ["score"], "replicas": 0, "resources": {"limits": {"memory": "8Gi"}}}}},
    "ingress": {"host": "keelwatch.example.com", "className": "nginx", "tlsSecret": "tls", "annotations": {"a": TEXT}},
    "serviceAccount": {"annotations": {"role": "123"}},
    "podAnnotations": {"note": TEXT},
    "podLabels": {"team": "1e3", "app.kubernetes.io/component": "mine"},
    "nodeSelector": {"pool": "true"},
    "tolerations": [{"key": "pool", "operator": "Exists"}],
}


def test_it_lints(tmp_path):
    for values in ({}, EVERY_VALUE):
        done = helm(tmp_path, "lint", "--strict", CHART, values=values)
        assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"image": {"repository": ""}}, "image.repository"),
        ({"settings": {"checkpoint_bucket": None}}, "checkpoint_bucket.name"),
        ({"settings": {"redis_url": "redis://:hunter2@redis"}}, "KEELWATCH_REDIS_URL"),
        ({"settings": {"sso": {"client_secret": "hunter2"}}}, "KEELWATCH_SSO__CLIENT_SECRET"),
        ({"settings": {"receivers": [{"name": "chat", "kind": "slack", "url": "hunter2"}]}}, "url_env"),
        ({"settings": {"receivers": [{"name": "a", "kind": "alertmanager", "url": "http://u:hunter2@a"}]}}, "url_env"),
        ({"settings": {"agents": [{"id": "a"}, {"endpoint": {"api_key": "hunter2"}}]}}, "KEELWATCH_AGENTS"),
        ({"workers": {"groups": {"all": None}}}, f"runs: {', '.join(STAGES)}\n"),
        ({"workers": {"groups": {"more": {"stages": ["scor"]}}}}, 'no stage "scor"'),
        ({"api": {"replicaCount": 3}}, "replicaCount"),
    ],
)
def test_values_that_cannot_work_or_that_would_show_a_secret_are_refused(tmp_path, values, named):
    done = helm(tmp_path, "template", CHART, values=values)
    assert done.returncode == 1 and named in done.stderr and "hunter2" not in done.stderr


def test_a_real_api_server_takes_it_and_admits_its_pods_as_restricted(tmp_path):
    with contextlib.ExitStack() as stack:
        http = ApiServer(tmp_path, stack).http
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        http.post("/api/v1/namespaces", json={"metadata": {"name": "strict", "labels": labels}}).raise_for_status()

        def install(values):
            done = helm(tmp_path, "upgrade", "--install", "--namespace", "strict", "keelwatch", CHART, values=values)
            assert done.returncode == 0 and "PodSecurity" not in done.stderr, done.stderr
            listed = http.get("/apis/apps/v1/namespaces/strict/deployments").json()["items"]
            return {each["metadata"]["name"]: each["spec"]["template"] for each in listed}

        def create_pod(template, **changed):
            pod = {"metadata": template["metadata"] | {"generateName": "pod-"}, "spec": template["spec"] | changed}
            return http.post("/api/v1/namespaces/strict/pods", json=pod)

        least, most = install({}), install(EVERY_VALUE)
        for template in (*least.values(), *most.values()):
            answer = create_pod(template)
            assert answer.status_code == 201, answer.text
            (container,) = answer.json()["spec"]["containers"]
            assert container["resources"]["limits"] and container["securityContext"]["readOnlyRootFilesystem"]
        assert "violates PodSecurity" in create_pod(template, securityContext={}).text
        service = http.get("/api/v1/namespaces/strict/services/keelwatch").json()["spec"]
        files = http.get("/api/v1/namespaces/strict/configmaps/keelwatch").json()["data"]

    served = [name for name, pod in most.items() if service["selector"].items() <= pod["metadata"]["labels"].items()]
    with_sso = [name for name, pod in most.items() if "sso" in str(pod["spec"]["containers"][0]["envFrom"])]
    assert service["sessionAffinity"] == "ClientIP"
    assert len(most) == 3 and served == with_sso == ["keelwatch-api"]
    for name in least:
        before, after = (each[name]["metadata"]["annotations"] for each in (least, most))
        assert before["checksum/settings"] != after["checksum/settings"] and after["note"] == TEXT
    (tmp_path / "keelwatch.toml").write_text(files["keelwatch.toml"])
    settings = load_settings(tmp_path / "keelwatch.toml", redis_url="unused", clickhouse_url="unused")
    (agent,) = settings.agents
    assert (agent.id, agent.system_prompt, agent.labels) == ("007", TEXT, {"a.b c": "true"})
    assert (settings.false_alarm_every, settings.identity, files["shop_kernel.yaml"]) == (10**12, (tmp_path,), TEXT)


@pytest.mark.cluster
def test_its_pods_work_as_plain_processes_that_share_no_folder_through_a_rotation(cluster, s3, tmp_path):
    (fetch_models,) = re.findall(r'^RUN python -c "(.*)"', (ROOT / "infra" / "Dockerfile").read_text(), re.MULTILINE)
    subprocess.run([sys.executable, "-c", fetch_models], check=True)
    public = PublicKey.parse(cluster.run("keys", "generate", "keys").stdout)

    def keys():
        return {file.name: file.read_text() for file in (tmp_path / "keys").iterdir()}

    bucket = s3.bucket(locked=True) | {"every": 1}
    env = {name: cluster.env[name] for name in ("KEELWATCH_REDIS_URL", "KEELWATCH_CLICKHOUSE_URL")}
    env |= {f"KEELWATCH_CHECKPOINT_BUCKET__{n.upper()}": bucket.pop(n) for n in ("access_key_id", "secret_access_key")}
    secret_data = {"keelwatch-keys": keys(), "keelwatch-env": env}
    here = {"kafka": cluster.kafka.address, "namespace": cluster.namespace, "partitions": 1}
    values = {
        "settings": here | {"checkpoint_bucket": bucket, "agents": [{"kernel": "shop"}]},
        "identity": {"shop_kernel.yaml": "name: shop\nversion: 1.0.0\nextends: default\n"},
    }
    objects = rendered(tmp_path, values)
    server, worker = pods = [
        Pod(tmp_path / name, objects["Deployment", name], objects, secret_data)
        for name in ("keelwatch-api", "keelwatch-worker-all")
    ]
    cluster.processes += [pod.process for pod in pods]
    given = [pod.read_only_files() for pod in pods]
    for pod in pods:
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            pod.process.wait_for(lambda pod=pod, probe=probe: pod.passes(probe), probe)
    cluster.api = Api(f"http://127.0.0.1:{server.port}", keys()["admin.key"].strip())
    cluster.send(traffic("first", 3))
    until(lambda: any("/events." in each["Key"] for each in s3.versions(bucket)), "the worker's checkpoint")
    with pytest.raises(KeelwatchError, match="keys stage"):
        cluster.api.post("/v1/rotate")
    assert [pod.read_only_files() for pod in pods] == given

    for step, reached in (("stage", pods), ("promote", [worker])):
        cluster.run("keys", step, "keys")
        for pod in reached:
            project(Path(pod.path("/run/keelwatch/keys")), keys())
    cluster.send(traffic("second", 3))
    assert cluster.value("SELECT uniqExact(key_id) FROM ledger") == 2 and cluster.problems() == []
    project(Path(server.path("/run/keelwatch/keys")), keys())
    until(lambda: cluster.findings("key_rotation", ""), "the rotation to be sealed")
    proof = map(str.encode, cluster.api.lines("/v1/proof", agent_id="first", event_id="e1"))
    assert verify_bundle(proof, public).problems == [] and cluster.findings("alert", "") == []

    assert [pod.process.stop() for pod in pods] == [0, 0]
    left = [file for pod in pods for file in Path(pod.path("/tmp")).rglob("*")]
    assert [file for file in left if file.suffix in (".checkpoint", ".lock") or file.name.endswith("-data")] == []
