"""`rdet2 serve`, with a back end that misbehaves on request. `test_faults.py` runs this.

It raises on a magenta image. It hangs while the folder that FAULTS names holds a file `hang`, and fails while `dead`.
"""

import os
import time
from pathlib import Path

from rdet2.backends.base import Backend
from rdet2_cli.main import main

FAULTS, run = Path(os.environ["FAULTS"]), Backend.run


def misbehave(backend, canvases):
    while (FAULTS / "hang").exists():
        time.sleep(0.01)
    if (FAULTS / "dead").exists() or any(canvas.pixels[0, 0].tolist() == [255, 0, 255] for canvas in canvases):
        raise RuntimeError("the device fell off the bus")
    return run(backend, canvases)


if __name__ == "__main__":
    Backend.run = misbehave
    main()
