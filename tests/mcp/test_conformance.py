"""The protocol's conformance suite, over our MCP layer. docs/mcp.md explains each failure that is listed here."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.reference_servers import install_packages
from tests.support.requirements import require_dependency, require_program

SUITE_PACKAGES = {"@modelcontextprotocol/conformance": "0.2.0-alpha.12"}
EXPECTED_FAILURES = {
    "auth/client-credentials-jwt",
    "auth/dpop",
    "auth/dpop-nonce",
    "auth/enterprise-managed-authorization",
    "auth/wif-jwt-bearer",
}


@pytest.mark.campaign
def test_the_client_scenarios(tmp_path):
    require_program("npm")
    version = subprocess.run(["node", "--version"], capture_output=True, text=True).stdout
    require_dependency(int(version[1:].partition(".")[0]) >= 22, "Node 22 or later")
    suite, env = install_packages(SUITE_PACKAGES) / "conformance", {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
    client = shlex.join([sys.executable, "-P", str(Path(__file__).with_name("conformance_client.py"))])

    def run_suite(*arguments):
        return subprocess.run([suite, *arguments], cwd=tmp_path, env=env, capture_output=True, text=True)

    scenarios, failed = re.findall(r"- (\S+) \[(\S+)\]", run_suite("list", "--client").stdout), set()
    for name, revisions in scenarios:
        for revision in revisions.split(","):
            version_arguments = [] if revision == "extension" else ["--spec-version", revision]
            result = run_suite("client", "--command", client, "--scenario", name, *version_arguments)
            print("FAILED" if result.returncode else "passed", name, revision, flush=True)
            if result.returncode:
                failed.add(name)
                (tmp_path / f"{name.replace('/', '-')}-{revision}.txt").write_text(result.stdout + result.stderr)
    assert len(scenarios) == 48
    assert failed == EXPECTED_FAILURES, f"The suite's reports are in {tmp_path}"
