"""The deployment files pass their validators, and their commands and configs run here without a container."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from chatshim.config import Limits
from tests.servers.conda import conda_program
from tests.servers.gguf_file import gguf_file
from tests.servers.instance import CHAT, serving, until
from tests.servers.llama import llama_program
from tests.servers.process import free_port, running
from tests.servers.valkey import valkey_server

pytestmark = pytest.mark.deploy

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
BIN = Path(sys.executable).parent
DOCKERFILE = (DEPLOY / "Dockerfile").read_text().replace("\\\n", "")
UNIT = (DEPLOY / "systemd/chatshim.service").read_text()
MANIFESTS = sorted((DEPLOY / "kubernetes").iterdir())
DOCUMENTS = [each for path in MANIFESTS for each in yaml.safe_load_all(path.read_text())]
RESOURCES, STORE = (
    {each["kind"]: each for each in DOCUMENTS if each["metadata"]["name"] == name}
    for name in ("chatshim", "chatshim-store")
)
POD = RESOURCES["Deployment"]["spec"]["template"]


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def instruction(name):
    return json.loads(re.search(rf"(?m)^{name}\b[^\[]*(\[.*)", DOCKERFILE)[1])


def setting(name):
    return re.search(rf"(?m)^{name}=(.*)", UNIT)[1]


def here(words, folder):
    """A command, with this machine's paths, and on a free loopback port."""
    local = {"/etc/chatshim": str(folder), "0.0.0.0:8090": "127.0.0.1:0"}
    return [
        str(BIN / "chatshim") if word.endswith("chatshim") and word not in local else local.get(word, word)
        for word in words
    ]


def config_folder(folder, text):
    (folder / "etc").mkdir()
    (folder / "etc/chatshim.yaml").write_text(text)
    return folder / "etc"


def composed(name, model):
    command = [
        conda_program("docker-compose"),
        "-f",
        DEPLOY / f"compose/{name}.yaml",
        "config",
        "--format=json",
    ]
    return json.loads(run(*command, env=os.environ | {"MODEL": str(model)}).stdout)["services"]


def test_the_dockerfile_passes_hadolint_and_is_not_root():
    run(BIN / "hadolint", DEPLOY / "Dockerfile")
    assert re.findall(r"(?m)^USER (\d+)", DOCKERFILE) == [str(POD["spec"]["securityContext"]["runAsUser"])]


def test_the_images_files_install_and_its_command_and_health_check_run(tmp_path, fake):
    source, prefix = tmp_path / "src", tmp_path / "opt"
    source.mkdir()
    admitted = re.findall(r"(?m)^!(.*)", (DEPLOY / "Dockerfile.dockerignore").read_text())
    for line in re.findall(r"(?m)^COPY (?!--from)(.*) \S+$", DOCKERFILE):
        for name in line.split():
            assert name in admitted
            (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
    install = re.search(r"(?m)^RUN (python -m venv .*)", DOCKERFILE)[1].replace("/opt/chatshim", str(prefix))
    run("sh", "-c", install, cwd=source, env=os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"})

    etc = config_folder(tmp_path, f"models: {{m: {{upstream: '{fake('llama').url}', template: llama-2}}}}")
    program = [prefix / "bin" / instruction("ENTRYPOINT")[0]]
    with serving(tmp_path, *here(instruction("CMD"), etc), program=program) as instance:
        assert instance.request("/v1/chat/completions", CHAT).status == 200
        python, *check = (word.replace("8090", str(instance.port)) for word in instruction("HEALTHCHECK"))
        run(prefix / "bin" / python, *check)
    assert subprocess.run([prefix / "bin" / python, *check], capture_output=True).returncode == 1


@pytest.mark.parametrize("name", ["llama-cpp", "vllm", "tgi"])
def test_compose_files_are_valid_and_publish_only_chatshim(name):
    services = composed(name, "/model")
    proxy, server = services["chatshim"], services["server"]
    assert Path(proxy["build"]["context"], proxy["build"]["dockerfile"]) == DEPLOY / "Dockerfile"
    assert [port["host_ip"] for port in proxy["ports"]] == ["127.0.0.1"]
    assert "ports" not in server
    assert re.search(r"--port[= ]8080", " ".join(server["command"]))


@pytest.mark.llama
def test_the_llama_cpp_stack_answers(tmp_path):
    services, port = composed("llama-cpp", gguf_file()), free_port()
    [model], [mount, _] = services["server"]["volumes"], services["chatshim"]["volumes"]
    local = {model["target"]: model["source"], "0.0.0.0": "127.0.0.1", "8080": port}
    command = [llama_program(), *(local.get(word, word) for word in services["server"]["command"]), "-t", 1]
    text = Path(mount["source"], "chatshim.yaml").read_text().replace("server:8080", f"127.0.0.1:{port}")
    assert mount["target"] in instruction("CMD")
    program = here(instruction("ENTRYPOINT") + instruction("CMD"), config_folder(tmp_path, text))
    with running("llama.cpp", command, port), serving(tmp_path, program=program) as instance:
        assert instance.request("/v1/chat/completions", CHAT | {"max_tokens": 1}).status == 200


def test_the_unit_passes_systemds_check(tmp_path):
    unit = tmp_path / "chatshim.service"
    unit.write_text(UNIT.replace("/opt/chatshim/bin", str(BIN)))
    assert unit.name not in run("systemd-analyze", "verify", unit).stderr


def test_the_units_commands_start_and_reload(tmp_path, fake):
    etc = config_folder(tmp_path, f"listen: 0\nmodels: {{m: {{upstream: '{fake('llama').url}'}}}}")
    with serving(tmp_path, program=here(shlex.split(setting("ExecStart")), etc)) as instance:
        instance.logged("is ready")
        run(*setting("ExecReload").replace("$MAINPID", str(instance.process.pid)).split())
        instance.logged("Reloaded")


def test_the_manifests_are_valid_and_agree():
    report = run(BIN / "kubernetes-validate", "--strict", *MANIFESTS).stdout
    assert report.count("passed") == len(DOCUMENTS)
    assert (
        STORE["Service"]["spec"]["selector"] == STORE["StatefulSet"]["spec"]["template"]["metadata"]["labels"]
    )
    assert RESOURCES["Service"]["spec"]["selector"] == POD["metadata"]["labels"]
    assert (
        RESOURCES["HorizontalPodAutoscaler"]["spec"]["scaleTargetRef"]["name"]
        == RESOURCES["Deployment"]["metadata"]["name"]
    )


def test_the_pod_is_locked_and_its_probes_follow_the_servers(tmp_path, fake):
    [container], replicas = POD["spec"]["containers"], [fake("vllm"), fake("vllm")]
    urls = (replica.url for replica in replicas)
    text = re.sub(r"http://\S+", lambda _: next(urls), RESOURCES["ConfigMap"]["data"]["chatshim.yaml"])
    text = text.replace("chatshim-store:6379", f"127.0.0.1:{free_port()}")
    program = here(instruction("ENTRYPOINT") + container["args"], config_folder(tmp_path, text))
    secrets = {each["name"]: "secret" for each in container["env"]}

    def probes():
        paths = (
            container[f"{kind}Probe"]["httpGet"]["path"] for kind in ("startup", "liveness", "readiness")
        )
        return [instance.request(path).status for path in paths]

    with serving(tmp_path, program=program, env=secrets) as instance:
        until(lambda: probes() == [200, 200, 200])
        assert instance.request("/v1/chat/completions", CHAT).status == 401
        for replica in replicas:
            replica.stop()
        until(lambda: probes() == [200, 200, 503])


def test_the_pods_share_the_store_which_outlives_its_own_pod(tmp_path, fake):
    [container], port = STORE["StatefulSet"]["spec"]["template"]["spec"]["containers"], free_port()
    local = {"/data": tmp_path, "$(STORE_PASSWORD)": "secret"}
    flags = [local.get(word, word) for word in container["args"]]
    text = RESOURCES["ConfigMap"]["data"]["chatshim.yaml"].replace("chatshim-store:6379", f"127.0.0.1:{port}")
    text = re.sub(r"http://\S+", lambda _: fake("vllm").url, text).replace("api_keys", "# api_keys")
    arguments = ["--config", config_folder(tmp_path, text), "--listen", 0]

    with (
        valkey_server(*flags, port=port),
        serving(tmp_path, *arguments, env={"STORE_PASSWORD": "secret"}) as pod,
    ):
        response = json.load(pod.request("/v1/responses", {"input": "Hi"}))
    with (
        valkey_server(*flags, port=port),
        serving(tmp_path, *arguments, env={"STORE_PASSWORD": "secret"}) as pod,
    ):
        assert json.load(pod.request(f"/v1/responses/{response['id']}")) == response


def test_the_image_the_stack_and_the_unit_keep_the_state_folder():
    [_, volume] = composed("llama-cpp", "/model")["chatshim"]["volumes"]
    homes = [re.search(r"XDG_STATE_HOME=(\S+)", text)[1] for text in (DOCKERFILE, UNIT)]
    assert {f"{home}/chatshim" for home in homes} == {
        volume["target"],
        f"/var/lib/{setting('StateDirectory')}",
    }


def test_each_platform_waits_for_the_drain():
    compose = yaml.safe_load((DEPLOY / "compose/chatshim.yaml").read_text())["services"]["chatshim"]
    waits = [
        setting("TimeoutStopSec"),
        compose["stop_grace_period"][:-1],
        POD["spec"]["terminationGracePeriodSeconds"],
    ]
    assert min(map(int, waits)) > Limits().drain_seconds
