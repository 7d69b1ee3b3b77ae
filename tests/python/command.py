"""Runs a built program as a user would, and reads and writes the files it works with."""

import json
import os
import subprocess
from pathlib import Path


class Command:
    """A program. Arguments may be paths or numbers; `env` adds to the environment."""

    def __init__(self, path):
        self.path = Path(path).resolve()
        assert self.path.is_file(), f"{self.path} is not built; run scripts/test"

    def __call__(self, *args, status=0, input="", env=None, cwd=None, timeout=600):
        """Runs it to the end and checks its exit status, unless that is None. Output is text."""
        done = subprocess.run(
            self.argv(args),
            input=input.encode() if isinstance(input, str) else input,
            capture_output=True,
            env=environment(env),
            cwd=cwd,
            timeout=timeout,
            check=False,
        )
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
        assert status in (None, done.returncode), f"{done.args} exited with {done.returncode}:\n{done.stderr}"
        return done

    def json(self, *args, **options):
        """Runs it with --json and returns the object it printed."""
        return json.loads(self(*args, "--json", **options).stdout)

    def refuses(self, *args, **options):
        """Checks that it blames the input, with exit status 2, and returns its standard error."""
        return self(*args, status=2, **options).stderr

    def start(self, *args, env=None, **options):
        """Starts it in the background; options are those of subprocess.Popen."""
        return subprocess.Popen(self.argv(args), env=environment(env), **options)

    def argv(self, args):
        return [str(part) for part in (self.path, *args)]


def environment(changes):
    """This process's environment with `changes` laid over it; None removes a variable."""
    merged = {**os.environ, **(changes or {})}
    return {name: str(value) for name, value in merged.items() if value is not None}


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read_jsonl(path):
    return [json.loads(line) for line in path.read_text().split("\n") if line]


def step_metrics(run, key="loss"):
    """One figure from every line of a run's metrics.jsonl that has it."""
    return [row[key] for row in read_jsonl(run / "metrics.jsonl") if key in row]
