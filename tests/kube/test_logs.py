import json
import subprocess
import sys

PROGRAM = """
import logging, structlog
from kwota.kube.logs import configure_logging
configure_logging()
log = structlog.get_logger()
log.debug("unseen")
log.info("admitted", workload="team/a\\nforged", token="s3cret", request={"Authorization": "s3cret", "tries": 2})
logging.getLogger("library").warning("proxy http://me:s3cret@proxy refused Bearer s3cret")
try:
    raise ValueError("-----BEGIN EC PRIVATE KEY-----\\n" + "s3" + "cret\\n-----END EC PRIVATE KEY-----")
except ValueError:
    log.exception("failed")
"""


def test_each_event_is_one_line_of_json_without_credentials():
    output = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=True).stderr
    admitted, library, failed = map(json.loads, output.splitlines())
    assert "s3cret" not in output
    assert (admitted["level"], admitted["workload"], admitted["request"]["tries"]) == ("info", "team/a\nforged", 2)
    assert library["event"] == "proxy http://[hidden]@proxy refused Bearer [hidden]"
    assert "ValueError: [hidden]" in failed["exception"]
