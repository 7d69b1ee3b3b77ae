"""A small training job, and what tests compare of the run folders that it writes."""

import time

from command import read_jsonl, write_jsonl


def write_sums(path, count=10, first=0):
    """Rows of unequal length, so that a step's token count tells which rows it had."""
    rows = [
        {"prompt": f"{n}" + " + 1" * n + " = ", "completion": str(2 * n)} for n in range(first, first + count)
    ]
    return write_jsonl(path, rows)


def weights(run):
    (file,) = (run / "model").glob("*.safetensors")
    return file.read_bytes()


def history(run):
    """The lines of metrics.jsonl, without their times."""
    return [{**row, "seconds": None} for row in read_jsonl(run / "metrics.jsonl")]


def saved_steps(run):
    return sorted(int(folder.name.removeprefix("step_")) for folder in run.glob("checkpoints/step_*"))


def checkpoint(run, step):
    return run / f"checkpoints/step_{step:08}"


def saved_tensors(run, step):
    """The bytes of a checkpoint's weights and optimiser state, by file."""
    files = {file.name: file.read_bytes() for file in checkpoint(run, step).glob("*.safetensors")}
    assert files
    return files


def steps_logged(run):
    """Safe to call while the run is writing."""
    try:
        return (run / "metrics.jsonl").read_bytes().count(b'"loss"')
    except FileNotFoundError:
        return 0


def contents(run):
    """Every file but the lock, which names the last command to have tried."""
    return {path: path.read_bytes() for path in run.rglob("*") if path.is_file() and path.name != "run.lock"}


def wait_until(condition, process):
    """Returns once the condition holds or the process has ended."""
    deadline = time.monotonic() + 300
    while process.poll() is None and not condition():
        if time.monotonic() > deadline:
            process.kill()
            raise TimeoutError(process.args)
        time.sleep(0.002)
