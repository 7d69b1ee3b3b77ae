"""Prints the tests that a change most likely broke: unit test folders on one line, then pytest files.

The change is what differs from the branch `main`, uncommitted files included, or else the last commit.
"""

import subprocess
from collections.abc import Iterable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

# For each path's longest prefix: the tests/python/test_NAME.py that drive it most directly, and are quick.
PYTHON_TESTS = {
    "python/": ["package_jobs", "package_training"],
    "src/shoal/": ["cli"],
    "src/shoal/api/": ["package_jobs", "cpp_api"],
    "src/shoal/backends/": ["parity"],
    "src/shoal/backends/xla/": ["xla_cudnn"],
    "src/shoal/checkpoints/": ["stored_runs", "runs"],
    "src/shoal/cluster/": ["cluster_nodes"],
    "src/shoal/comm/": ["mesh"],
    "src/shoal/data/": ["data_defaults", "stored_data"],
    "src/shoal/data/readers/": ["data_files"],
    "src/shoal/data/rows/": ["rows"],
    "src/shoal/elastic/": ["cluster_nodes"],
    "src/shoal/eval/": ["loss"],
    "src/shoal/export/": ["export"],
    "src/shoal/fit/": ["plan"],
    "src/shoal/formats/": ["model_folders"],
    "src/shoal/grammar/": ["server_replies"],
    "src/shoal/hooks/": ["package_training"],
    "src/shoal/hub/": ["hub"],
    "src/shoal/infer/": ["generation_config", "mesh_serving"],
    "src/shoal/jinja/": ["chat_templates"],
    "src/shoal/jobs/": ["runs"],
    "src/shoal/jobs/batch": ["generate"],
    "src/shoal/loading/": ["model_folders", "saved_files"],
    "src/shoal/models/": ["parity"],
    "src/shoal/nn/": ["parity", "adapters"],
    "src/shoal/serving/": ["server"],
    "src/shoal/ops/": ["parity"],
    "src/shoal/parallel/": ["mesh"],
    "src/shoal/plan/": ["plan"],
    "src/shoal/recipe/": ["settings"],
    "src/shoal/report/": ["report"],
    "src/shoal/runtime/": ["mesh", "mesh_serving"],
    "src/shoal/score/": ["score"],
    "src/shoal/server/": ["server_http"],
    "src/shoal/tensor/": ["parity"],
    "src/shoal/text/": ["tokenizer"],
    "src/shoal/text/chat/": ["chat_templates"],
    "src/shoal/train/": ["loss", "stored_runs"],
}
ALWAYS = ["tests/test_layout.py", "tests/test_links.py"]
# Folders whose unit tests are another's.
TESTED_IN = {"eval": "train", "models": "train", "nn": "train", "serving": "server", "ops": "train"}


def git(*arguments: str) -> list[str]:
    done = subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, text=True, check=False)
    return done.stdout.splitlines()


def changed_files() -> list[str]:
    start = git("merge-base", "main", "HEAD") or ["HEAD"]
    changed = git("diff", "--name-only", *start) + git("ls-files", "--others", "--exclude-standard")
    return changed or git("diff", "--name-only", "HEAD~")


def unit_folders(files: Iterable[str]) -> list[str]:
    names = {
        file.removeprefix(top).partition("/")[0]
        for file in files
        for top in ("src/shoal/", "tests/")
        if file.startswith(top)
    }
    folders = {TESTED_IN.get(name, name) for name in names}
    return sorted(folder for folder in folders if any((ROOT / "tests" / folder).rglob("*_test.cpp")))


def pytest_files(files: Iterable[str]) -> list[str]:
    tests = set(ALWAYS)
    for file in files:
        if Path(file).match("tests/python/test_*.py") and (ROOT / file).exists():
            tests.add(file)
        if prefix := max(filter(file.startswith, PYTHON_TESTS), key=len, default=None):
            tests.update(f"tests/python/test_{name}.py" for name in PYTHON_TESTS[prefix])
    return sorted(tests)


if __name__ == "__main__":
    change = changed_files()
    print(*unit_folders(change))
    print(*pytest_files(change))
