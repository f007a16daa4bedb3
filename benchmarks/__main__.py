"""Run each benchmark in turn in a subprocess, except `replay`, which needs recordings."""

import pkgutil
import subprocess
import sys
from pathlib import Path

failed = []
for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
    if not module.name.startswith("_") and module.name != "replay":
        print(f"\n## {module.name}\n", flush=True)
        if subprocess.run([sys.executable, "-m", f"benchmarks.{module.name}"], check=False).returncode:
            failed.append(module.name)
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
