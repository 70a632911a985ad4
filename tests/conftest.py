import os
import signal
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
BUILD = Path(os.environ.get("GRAFT_BUILD", ROOT / "build" / "release")).resolve()

# The tests, and the processes that they start, use this checkout's build.
os.environ["PATH"] = f"{BUILD / 'bin'}{os.pathsep}{os.environ['PATH']}"
os.environ["PYTHONPATH"] = str(ROOT / "python")
os.environ["GRAFT_PYTHON"] = sys.executable
sys.path[:0] = [str(ROOT / "python"), str(ROOT / "tests"), str(ROOT / "scripts")]

# A shell starts its background jobs with Ctrl-C ignored, and graft would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption(
        "--update-cases", action="store_true", help="rewrite the '# result:' of each case that runs"
    )
