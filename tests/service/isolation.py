"""Runs a command in a network that holds only loopback, so that nothing it sends can leave."""

import shutil
import subprocess

ISOLATED = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def can_isolate():
    return bool(shutil.which("unshare")) and subprocess.run([*ISOLATED, "true"]).returncode == 0
