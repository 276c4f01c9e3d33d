"""A kubeconfig from a Secret runs nothing, reads no file and is never quoted."""

import json

import pytest
import yaml

from kwota.kube.untrusted import BadKubeconfig, InsecureKubeconfig, untrusted_credentials

SECRET = "hunter2"


def kubeconfig(user=None, cluster=None):
    document = {
        "current-context": "w",
        "contexts": [{"name": "w", "context": {"cluster": "w", "user": "w"}}],
        "clusters": [{"name": "w", "cluster": {"server": "https://worker.example"} | (cluster or {})}],
        "users": [{"name": "w", "user": {"token": SECRET} | (user or {})}],
    }
    return yaml.safe_dump(document).encode()


@pytest.mark.parametrize(
    "text",
    [
        kubeconfig(),
        kubeconfig({"token": f"{SECRET}\r\n", "exec": None}),
        kubeconfig().decode().replace("\n", "\r\n").encode("utf-16"),
        b"---\n" + kubeconfig() + b"---\n",
        json.dumps(yaml.safe_load(kubeconfig()), indent="\t").encode("utf-8-sig"),
    ],
)
async def test_a_token_is_taken(text):
    assert await untrusted_credentials(text).authorization() == f"Bearer {SECRET}"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (kubeconfig(cluster={"certificate-authority": "ca.crt"}), "--flatten"),
        (kubeconfig({"token": "REDACTED"}), "has left its secrets out"),
        (kubeconfig(cluster={"certificate-authority-data": "DATA+OMITTED"}), "has left its secrets out"),
        (kubeconfig().replace(b"current-context: w", b""), "current-context: must be set"),
        (f"users:\n\ttoken: {SECRET}".encode(), "not well-formed YAML at line 2$"),
    ],
)
def test_a_common_mistake_is_named(text, words):
    with pytest.raises(BadKubeconfig, match=words):
        untrusted_credentials(text)


@pytest.mark.parametrize(
    ("text", "error"),
    [
        (kubeconfig({"exec": {"apiVersion": "v1", "command": SECRET}}), InsecureKubeconfig),
        (kubeconfig({"auth-provider": {"name": SECRET}}), InsecureKubeconfig),
        *(
            (kubeconfig({name: SECRET}), InsecureKubeconfig)
            for name in ("tokenFile", "client-key", "client-certificate")
        ),
        (kubeconfig(cluster={"certificate-authority": SECRET}), InsecureKubeconfig),
        (kubeconfig(cluster={"insecure-skip-tls-verify": True}), InsecureKubeconfig),
        (kubeconfig(cluster={"server": "http://worker.example"}), InsecureKubeconfig),
        (kubeconfig(cluster={"server": f"https://me:{SECRET}@worker.example"}), InsecureKubeconfig),
        (kubeconfig(cluster={"proxy-url": f"http://me:{SECRET}@proxy.example"}), InsecureKubeconfig),
        (kubeconfig({"token": f"{SECRET}\nmore"}), BadKubeconfig),
        (kubeconfig({"client-certificate-data": f"{SECRET}="}), BadKubeconfig),
        (f"token: [{SECRET}".encode(), BadKubeconfig),
        (f"current-context: {SECRET}".encode(), BadKubeconfig),
        (SECRET.encode(), BadKubeconfig),
    ],
)
def test_refusals(text, error):
    with pytest.raises(BadKubeconfig) as caught:
        untrusted_credentials(text)
    assert type(caught.value) is error
    assert SECRET not in str(caught.value)
