"""Helm, a real kube-apiserver with no nodes, and a pod's container as a plain process."""

import json
import secrets
import ssl
import subprocess
from pathlib import Path

import httpx2
import yaml
from huggingface_hub import constants

from tests.support.certificates import certificate
from tests.support.data import ROOT
from tests.support.processes import KEELWATCH, Process, free_port, listening
from tests.support.services import program

CHART, EXAMPLE = ROOT / "infra" / "helm" / "keelwatch", ROOT / "infra" / "helm" / "example.yaml"


def helm(folder, *words, values=None):
    """It knows of no cluster but that of the `kubeconfig` in this folder."""
    env = {"HOME": str(folder), "KUBECONFIG": str(folder / "kubeconfig")}
    options = [] if values is None else ["--values", EXAMPLE, "--values", "-"]
    command = [program("helm"), *words, *options]
    return subprocess.run(
        command, input=json.dumps(values, ensure_ascii=False), capture_output=True, text=True, env=env
    )


def rendered(folder, values):
    """The chart's objects, by kind and name."""
    done = helm(folder, "template", "keelwatch", CHART, values=values)
    assert done.returncode == 0, done.stderr
    return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(done.stdout) if each}


class ApiServer:
    """It validates, admits and stores objects. No controller acts on them."""

    def __init__(self, folder, stack):
        port, token, (cert, key) = free_port(), secrets.token_hex(16), certificate(folder, "apiserver")
        url, etcd, peer = f"https://127.0.0.1:{port}", *(f"http://127.0.0.1:{free_port()}" for _ in range(2))
        (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
        config = {
            "clusters": [{"name": "test", "cluster": {"server": url, "certificate-authority": str(cert)}}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (folder / "kubeconfig").write_text(json.dumps(config))
        commands = {
            "etcd": [
                *(f"--data-dir={folder / 'etcd'}", "--unsafe-no-fsync", f"--initial-cluster=default={peer}"),
                *(f"--listen-client-urls={etcd}", f"--advertise-client-urls={etcd}"),
                *(f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"),
            ],
            "kube-apiserver": [
                *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", f"--secure-port={port}"),
                *(f"--etcd-servers={etcd}", "--endpoint-reconciler-type=none", "--watch-cache=false"),
                *(f"--tls-cert-file={cert}", f"--tls-private-key-file={key}", "--token-auth-file=tokens.csv"),
                *(f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"),
                *(f"--service-account-issuer={url}", "--service-cluster-ip-range=10.96.0.0/24"),
                *("--authorization-mode=Node", "--anonymous-auth=false"),
            ],
        }
        for name, options in commands.items():
            process = Process([program(name), *options], folder / f"{name}.log", cwd=folder)
            stack.callback(process.kill)
        trusted, headers = ssl.create_default_context(cafile=cert), {"Authorization": f"Bearer {token}"}
        client = httpx2.Client(base_url=url, verify=trusted, headers=headers, trust_env=False, timeout=60)
        self.http = stack.enter_context(client)
        process.wait_for(lambda: listening(port) and self.http.get("/readyz").is_success)


def project(folder, files):
    """Fills or updates a volume as the kubelet does: read-only files, behind a link that changes at one stroke."""
    (version := folder / f"..{secrets.token_hex(4)}").mkdir(parents=True)
    for name, text in files.items():
        (version / name).write_text(text)
        (version / name).chmod(0o440)
    (folder / "..next").symlink_to(version.name)
    (folder / "..next").replace(folder / "..data")
    for name in files.keys() ^ {link.name for link in folder.glob("[!.]*")}:
        (folder / name).symlink_to(Path("..data", name)) if name in files else (folder / name).unlink()


class Pod:
    """A Deployment's container, with a folder of its own for its root. Only paths and the address differ."""

    def __init__(self, root, deployment, objects, secret_data):
        spec = deployment["spec"]["template"]["spec"]
        (self.container,) = spec["containers"]
        self.root, self.port, volumes = root, free_port(), {volume["name"]: volume for volume in spec["volumes"]}
        for mount in self.container["volumeMounts"]:
            folder, volume = Path(self.path(mount["mountPath"])), volumes[mount["name"]]
            folder.mkdir(parents=True)
            if "secret" in volume:
                project(folder, secret_data[volume["secret"]["secretName"]])
            elif "configMap" in volume:
                project(folder, objects["ConfigMap", volume["configMap"]["name"]]["data"])
        # This machine's cache of models stands for the image's.
        env = {"HF_HUB_CACHE": constants.HF_HUB_CACHE, "TMPDIR": self.path("/tmp"), "AWS_EC2_METADATA_DISABLED": "true"}
        for source in self.container["envFrom"]:
            env |= secret_data[source["secretRef"]["name"]]
        env |= {variable["name"]: self.path(variable["value"]) for variable in self.container["env"]}
        (port,) = self.container["ports"]
        here = {"keelwatch": KEELWATCH, "0.0.0.0": "127.0.0.1", str(port["containerPort"]): self.port}
        command = [here.get(word, word) for word in (*self.container["command"], *self.container["args"])]
        self.process = Process(command, root.with_suffix(".log"), env=env, cwd=self.path(self.container["workingDir"]))

    def path(self, value):
        return f"{self.root}{value}" if value.startswith("/") else value

    def passes(self, probe):
        ((kind, target),) = (each for each in self.container[probe].items() if isinstance(each[1], dict))
        assert target["port"] == self.container["ports"][0]["name"]
        if kind == "tcpSocket" or not listening(self.port):
            return listening(self.port)
        return httpx2.get(f"http://127.0.0.1:{self.port}{target['path']}", trust_env=False, timeout=60).is_success

    def read_only_files(self):
        return {path for path in self.root.rglob("*") if not path.is_relative_to(self.path("/tmp"))}
