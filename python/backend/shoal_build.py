"""The build backend: scikit-build-core's, with auditwheel putting the shared libraries into the wheel."""

import subprocess
import sys
import tempfile
from pathlib import Path

from scikit_build_core import build
from scikit_build_core.build import *  # noqa: F403


def build_wheel(  # type: ignore[no-redef]
    wheel_directory: str,
    config_settings: dict[str, list[str] | str] | None = None,
    metadata_directory: str | None = None,
) -> str:
    with tempfile.TemporaryDirectory() as folder:
        plain = Path(folder, build.build_wheel(folder, config_settings, metadata_directory))
        repair = [sys.executable, "-m", "auditwheel", "repair", "--zip-compression-level", "1"]
        subprocess.run([*repair, "--wheel-dir", Path(folder, "repaired"), plain], check=True)
        (wheel,) = Path(folder, "repaired").iterdir()
        Path(wheel_directory).mkdir(parents=True, exist_ok=True)
        Path(wheel_directory, wheel.name).write_bytes(wheel.read_bytes())
        return wheel.name
