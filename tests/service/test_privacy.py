"""The server, with all its dependencies, calls nobody and keeps no upload. The kernel is the witness."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from scenes import encoded, scene
from service.isolation import ISOLATED, can_isolate

TINY = Path(__file__).parents[1] / "fixtures" / "format-1" / "bundle"
CALLS = "connect,sendto,sendmsg,sendmmsg,bind,openat,creat,mkdir"
SESSION = """
import subprocess, sys, httpx, psutil
*command, upload = sys.argv[1:]
with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as tracer:
    url = next(line for line in tracer.stderr if line.startswith("Ready at")).split()[-1]
    try:
        httpx.post(f"{url}/detect", files={"file": open(upload, "rb")}, timeout=60).raise_for_status()
    finally:
        psutil.Process(tracer.pid).children()[0].terminate()
"""


@pytest.mark.parametrize("backend", ["openvino", "onnxruntime"])
def test_by_default_it_listens_on_loopback_calls_nobody_and_writes_no_file(tmp_path, backend):
    trace, upload = tmp_path / "trace", tmp_path / "upload.png"
    upload.write_bytes(encoded(scene(7, (1280, 960))[0]))  # past the size at which form parsers spill to disk
    strace = ["strace", "--follow-forks", "--seccomp-bpf", f"--trace={CALLS}", f"--output={trace}"]
    if not can_isolate() or not shutil.which("strace") or subprocess.run([*strace, "true"]).returncode:
        pytest.skip("cannot trace a process in a network namespace")
    server = [*strace, sys.executable, "-B", "-m", "rdet2_cli", "serve", TINY, "--backend", backend]
    # Not the caller's environment, where CI=true or some other switch may have silenced a dependency.
    environment = {"HOME": str(tmp_path), "PATH": os.environ["PATH"], "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run(
        [*ISOLATED, sys.executable, "-c", SESSION, *server, upload], env=environment, check=True, timeout=120
    )

    calls = trace.read_text().splitlines()  # a library may bind port 0, to learn whether IPv6 works
    (listening,) = [call for call in calls if "AF_INET" in call and not re.search(r"bind\(.*htons\(0\)", call)]
    assert re.search(r'bind\(.*htons\(8000\).*"127\.0\.0\.1"', listening)
    assert [call for call in calls if re.search(r"O_CREAT|O_TMPFILE|creat\(|mkdir\(", call)] == []
