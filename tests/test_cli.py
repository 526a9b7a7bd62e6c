import json
import socket

import pytest

import tiny


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("serve nowhere --port 0", "no model 'nowhere'"),
        ("serve aquarium aquarium", "two models are named"),
        ("serve aquarium --max-batch 0", "max_batch"),
        ("serve aquarium --backend openvino --device cuda --port 0", "no back end"),
        ("detect missing.jpg --model aquarium", "missing.jpg"),
        ("check nowhere", "does not exist"),
        ("train . --out run --preset huge", "choose from small"),
        ("train . --out run --resume", "no run to resume"),
        ("import nothing --out here", "cannot import"),
    ],
)
def test_a_mistake_gives_one_line_and_no_traceback(arguments, cause, tmp_path):
    result = tiny.rdet2(*arguments.split(), check=False, cwd=tmp_path, timeout=120)
    (line,) = result.stderr.splitlines()
    assert (result.returncode, result.stdout, list(tmp_path.iterdir())) == (1, "", [])
    assert cause in line


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = tiny.rdet2("serve", "aquarium", "--port", taken.getsockname()[1], check=False, timeout=120)
    assert "choose another --host or --port" in result.stderr


def test_check_and_info_print_json(shapes, run):
    summary = json.loads(tiny.rdet2("check", shapes, "--json").stdout)
    assert (summary["format"], summary["splits"]["val"]["images"], summary["problems"]) == ("coco", 24, [])
    facts = json.loads(tiny.rdet2("info", run, "--json").stdout)
    assert facts["parameters"] > facts["head"]["parameters"] > 0
    assert facts["classes"] == summary["classes"]
