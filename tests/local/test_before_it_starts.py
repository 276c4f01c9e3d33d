"""What `kwota up` and `kwota submit` say with no control plane."""

import json
import os
import subprocess
from importlib.metadata import version

import msgspec
import pytest

from kwota.api.queues import ResourceFlavor
from kwota.errors import KwotaError
from kwota.jobs.submission import Array, parse_array
from kwota.local import machine, programs
from kwota.local.home import Home
from tests.support.offline import KWOTA, job, queue, save


@pytest.fixture
def kwota(tmp_path):
    def run(*args, **env):
        own = {"PATH": os.environ["PATH"], "PYTHONPATH": os.environ.get("PYTHONPATH", ""), "HOME": str(tmp_path)}
        own["KUBEBUILDER_ASSETS"] = str(tmp_path)
        return subprocess.run([*KWOTA, *args], env=own | env, cwd=tmp_path, capture_output=True, text=True)

    return run


@pytest.mark.parametrize(
    ("text", "expected"),
    [("0-3", Array([0, 1, 2, 3])), ("7", Array([7])), ("9, 1-2,2%8", Array([1, 2, 9], 8)), ("0-9:4", Array([0, 4, 8]))],
)
def test_arrays_are_written_as_for_slurm(text, expected):
    assert parse_array(text) == expected


@pytest.mark.parametrize("text", ["", "3-1", "-1", "1-", "1%0", "1%", "0-9:0", "a", "0-999999999", "1%2%3", "\u0661"])
def test_other_arrays_are_refused(text):
    with pytest.raises(ValueError, match=r"index|range|at most"):
        parse_array(text)


def test_a_dry_run_needs_no_cluster_and_takes_nothing_of_this_machine_to_one(kwota):
    flags = "-q main --image img --gpus 2 --cpus 0.5 --memory 1Gi --time 1h30m --priority high --dry-run -o json"
    printed = json.loads(kwota("submit", *flags.split(), "--", "python", "src/Train_It.py", "$(A)").stdout)
    assert printed["metadata"]["name"].startswith("train-it-")
    assert list(printed["metadata"]["labels"].values()) == ["main", "high", "5400"]
    limits = {"nvidia.com/gpu": "2", "memory": "1Gi"}
    assert printed["spec"]["template"]["spec"]["containers"] == [
        {
            "name": "main",
            "image": "img",
            "command": ["python", "src/Train_It.py", "$$(A)"],
            "resources": {"requests": limits | {"cpu": "0.5"}, "limits": limits},
        }
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--name", "My_Job"], "--name: "),
        (["--name", "x" * 62, "--array", "0-10"], "--name: "),
        (["--memory", "16"], "--memory: 16 is under 1Mi; give a unit"),
        (["--memory", "16GB"], "--memory: "),
        (["--cpus", "-1"], "--cpus: must not be negative"),
        (["--time", "4:00:00"], "--time: '4:00:00' is not a duration"),
        (["--array", "9-0"], "--array: "),
        (["-e", "UNSET"], "--env: UNSET is not set here"),
        (["-e", "CUDA_VISIBLE_DEVICES=0"], "ask for GPUs with --gpus"),
        (["-e", b"A=\xff"], "is not UTF-8"),
        ([], "start a queue on this machine with `kwota up`"),
    ],
)
def test_a_bad_flag_is_named_in_one_line(kwota, flags, message):
    done = kwota("submit", *flags, "--", "true")
    assert (done.returncode, done.stderr.count("\n"), message in done.stderr) == (1, 1, True), done.stderr


def test_with_no_control_plane_up_points_to_run_in_one_line(kwota):
    done = kwota("up")
    assert (done.returncode, done.stderr.count("\n"), "`kwota run`" in done.stderr) == (1, 1, True)


def test_a_failed_installation_says_so_and_is_tried_afresh(tmp_path, monkeypatch):
    def fail(specs, prefix, **_):
        prefix.mkdir()
        raise RuntimeError("no route\nand a long story")

    monkeypatch.delenv("KUBEBUILDER_ASSETS", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(programs, "install_packages", fail)
    for _ in range(2):
        with pytest.raises(KwotaError, match=r"\(conda-forge: no route\); `kwota run`"):
            programs.control_plane_programs()


def test_bad_manifests_are_refused_before_anything_is_installed(kwota, tmp_path):
    done = kwota("up", save(tmp_path / "in.yaml", *queue(), job("a", container={"command": []})))
    assert "Job default/a: spec.template.spec.containers[0].command: required" in done.stderr


def test_state_of_the_first_format_opens_and_that_of_a_later_one_is_refused(tmp_path):
    first = {"format": 1, "port": 4, "gpus": ["0"], "isDemo": True, "configuration": {}, "defaultQuota": {"cpu": "2"}}
    (file := tmp_path / "settings.json").write_text(json.dumps(first))
    Home(tmp_path).remember(Home(tmp_path).settings())
    assert json.loads(file.read_text()).items() >= first.items()
    file.write_text('{"format": 2, "port": "otherwise"}')
    with pytest.raises(KwotaError, match="format 2 is from a newer Kwota"):
        Home(tmp_path).settings()


def test_version(kwota):
    assert kwota("--version").stdout == f"kwota {version('kwota')}\n"


def test_a_flavor_has_no_node_if_an_earlier_one_has_taken_its_label():
    labels = {"h100": {"gpu": "h100"}, "a100": {"gpu": "a100"}, "spot": {"gpu": "a100", "spot": "yes"}, "plain": {}}
    docs = [{"metadata": {"name": name}, "spec": {"nodeLabels": each}} for name, each in labels.items()]
    assert machine.flavors_with_no_node(msgspec.convert(docs, list[ResourceFlavor])) == ["h100"]
