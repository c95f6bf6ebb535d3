import os
import re
import signal
import subprocess
from pathlib import Path

from harness.cluster import ENGINE

TUTORIAL = (Path(__file__).parent.parent / "docs/tutorial.md").read_text()


def blocks(language):
    return "".join(re.findall(rf"^```{language}\n(.*?)^```", TUTORIAL, re.DOTALL | re.MULTILINE))


def test_the_tutorial_prints_what_it_shows(tmp_path):
    (tmp_path / "pando").symlink_to(Path(ENGINE).resolve())
    environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    command = ["bash", "-e", "-c", blocks("sh")]
    with open(tmp_path / "printed", "w") as printed:
        shell = subprocess.Popen(
            command, cwd=tmp_path, env=environment, stdin=subprocess.DEVNULL, stdout=printed, start_new_session=True
        )
    try:
        shell.wait(180)
    finally:
        if shell.returncode != 0:
            os.killpg(shell.pid, signal.SIGKILL)
    assert (shell.returncode, (tmp_path / "printed").read_text()) == (0, blocks("text"))
