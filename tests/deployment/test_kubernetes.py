import base64
import subprocess

import pytest
import yaml

from tests.deployment.stack import KEY, copy_deployment, gateway_from, image, services, tool

STORE = "postgresql://gateway:password@database/gateway"


def kustomize(folder):
    return subprocess.run([tool("kustomize"), "build", folder], capture_output=True, text=True, timeout=120)


@pytest.fixture(scope="module")
def objects(tmp_path_factory):
    folder = copy_deployment(tmp_path_factory.mktemp("kubernetes")) / "docker/kubernetes"
    values = {"API_KEY": KEY, "SECRET": "s" * 32, "STORE": STORE}
    (folder / "secrets.env").write_text("".join(f"HARMONY_GATEWAY_{name}={value}\n" for name, value in values.items()))
    result = kustomize(folder)
    assert (result.returncode, result.stderr) == (0, "")
    return {f"{found['kind']}/{found['metadata']['name']}": found for found in yaml.safe_load_all(result.stdout)}


def pod_of(workload):
    pod = workload["spec"]["template"]["spec"]
    return pod, pod["containers"][0]


def secret(objects, name):
    return {key: base64.b64decode(value).decode() for key, value in objects[f"Secret/{name}"]["data"].items()}


def test_there_are_no_default_secrets(tmp_path):
    result = kustomize(copy_deployment(tmp_path) / "docker/kubernetes")
    assert result.returncode and "secrets.env" in result.stderr


def test_only_gateways_reach_the_engines_which_run_as_in_compose(objects):
    _, engine = pod_of(objects["StatefulSet/engine"])
    vllm = services("vllm")["vllm"]
    assert (engine["image"], engine["command"], engine["args"]) == (vllm["image"], vllm["entrypoint"], vllm["command"])
    assert {"name": "VLLM_USE_RUST_FRONTEND", "value": vllm["environment"]["VLLM_USE_RUST_FRONTEND"]} in engine["env"]
    gateways, engines = (
        objects[name]["spec"]["template"]["metadata"]["labels"] for name in ("Deployment/gateway", "StatefulSet/engine")
    )
    policy = objects["NetworkPolicy/engine"]["spec"]
    assert policy["podSelector"] == {"matchLabels": engines}
    assert [rule["from"] for rule in policy["ingress"]] == [[{"podSelector": {"matchLabels": gateways}}]]
    for name, labels in (("gateway", gateways), ("engine", engines)):
        service = objects[f"Service/{name}"]["spec"]
        assert service["selector"] == labels and "type" not in service
    assert objects["Service/engine"]["spec"]["clusterIP"] == "None"


def test_a_gateway_pod_serves_and_has_time_to_drain(objects, postgres, engine, tmp_path):
    pod, container = pod_of(objects["Deployment/gateway"])
    environment = secret(objects, container["envFrom"][0]["secretRef"]["name"])
    environment |= {entry["name"]: entry["value"] for entry in container["env"] if "value" in entry}
    assert pod["enableServiceLinks"] is False
    assert container["ports"][0]["containerPort"] == int(image()["EXPOSE"])
    sleep = int(container["lifecycle"]["preStop"]["exec"]["command"][1])
    assert pod["terminationGracePeriodSeconds"] >= sleep + int(environment["HARMONY_GATEWAY_DRAIN_SECONDS"]) + 5

    (mount,) = [mount for mount in container["volumeMounts"] if mount["name"] == "config"]
    (volume,) = [volume for volume in pod["volumes"] if volume["name"] == "config"]
    for name, text in secret(objects, volume["secret"]["secretName"]).items():
        (tmp_path / name).write_text(text)
    # With a hash in its name, or as a single file, a change would not reach the running pod.
    assert volume["secret"]["secretName"] == "gateway-config" and "subPath" not in mount
    engines = f"http://engine:{objects['Service/engine']['spec']['ports'][0]['port']}"
    places = {engines: engine.url, STORE: postgres.new_database(), mount["mountPath"]: tmp_path}
    with gateway_from(environment, places) as gateway:
        gateway.wait_until_ready()
        assert gateway.respond()["status"] == "completed"
        del gateway.http.headers["authorization"]
        assert gateway.post().status_code == 401
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            assert gateway.http.get(container[probe]["httpGet"]["path"]).status_code == 200
