"""Writes licenses/ into the archive in the given folder, and fails if a library there has none."""

import json
import os
import shutil
import sys
from importlib.metadata import distribution, version
from pathlib import Path

# These have no library of their own in the archive.
COMPILED_IN = {"ca-certificates", "cli11", "libboost-headers", "nlohmann_json", "tomlplusplus"}


def main(root: Path) -> None:
    libraries = {path.name for path in root.glob("lib/shoal/*.so*") if not path.name.startswith("libshoal_")}
    owned: set[str] = set()
    index = []

    def record(name: str, release: str, terms: str, source: str, texts: list[Path]) -> None:
        if not texts:
            sys.exit(f"error: {name} has no licence text")
        top = Path(os.path.commonpath([text.parent for text in texts]))
        for text in texts:
            copy = root / "licenses" / name / text.relative_to(top)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(text, copy)
        index.append(f"{name} {release}\t{terms}\t{source}\n")

    prefix = Path(os.environ["CONDA_PREFIX"])
    for path in sorted(prefix.glob("conda-meta/*.json")):
        package = json.loads(path.read_text())
        carried = libraries & {file.removeprefix("lib/") for file in package["files"]}
        if carried or package["name"] in COMPILED_IN:
            owned |= carried
            folder = Path(package["link"]["source"], "info/licenses")
            texts = [text for text in folder.rglob("*") if text.is_file()]
            texts = texts or [
                prefix / file for file in package["files"] if file.startswith("share/licenses/")
            ]
            record(
                package["name"],
                package["version"],
                package["license"],
                f"conda-forge {package['build']}",
                texts,
            )

    arrow = distribution("pyarrow")
    files = arrow.files or []
    owned |= {file.name for file in files}
    texts = [Path(file.locate()) for file in files if file.name in ("LICENSE.txt", "NOTICE.txt")]
    record("arrow", arrow.version, "Apache-2.0", "PyPI pyarrow", texts)
    record("pjrt-header", version("xla-cpu-pjrt"), "Apache-2.0", "PyPI xla-cpu-pjrt", [root / "LICENSE"])

    if strays := libraries - owned:
        sys.exit(f"error: no known package holds {', '.join(sorted(strays))}")
    (root / "licenses/index.tsv").write_text("".join(index))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
