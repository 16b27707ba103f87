import subprocess
import sys

DAEMON = """
import threading
from negsync.cli.daemon import daemon
from negsync.config.settings import ProcessSettings

with daemon(ProcessSettings(metrics_bind_address=None, health_probe_bind_address=None)) as process:
    thread = threading.Thread(target=lambda: 1 / 0, name="any")
    thread.start()
    thread.join()
    print(process.health.troubles())
"""


def test_any_thread_that_dies_in_a_long_running_command_is_logged_and_fails_its_health(subprocess_env):
    ended = subprocess.run([sys.executable, "-c", DAEMON], env=subprocess_env, capture_output=True, text=True)
    assert ended.stdout == "['any: its thread has died']\n"
    assert "ZeroDivisionError" in ended.stderr
