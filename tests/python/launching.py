"""Ranks as processes that a test starts itself, on loopback or in network namespaces of their own."""

import os
import secrets
import socket
import subprocess
from contextlib import contextmanager

import pytest
from command import environment

PATIENCE = 120
WITH_KEY = {"SHOAL_CLUSTER_KEY": f"shoal-{secrets.token_hex(24)}"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Ranks(list):
    """A context manager that kills what is left. `prefixes` has the words before each rank's command."""

    def __init__(self, shoal, count, *arguments, prefixes=None, env=None):
        shared = {"WORLD_SIZE": count, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), **(env or {})}
        pipes = {**dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE), "errors": "replace"}
        super().__init__(
            subprocess.Popen(
                [*words, *shoal.argv(arguments)],
                env=environment({**WITH_KEY, **shared, "RANK": rank}),
                **pipes,
            )
            for rank, words in enumerate(prefixes or [[]] * count)
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self:
            process.kill()
        for process in self:
            process.__exit__(None, None, None)

    def finish(self, rank, status=0):
        """Its standard output and error, once it has exited with that status."""
        output, errors = self[rank].communicate(timeout=PATIENCE)
        assert self[rank].returncode == status, errors
        return output, errors

    def finish_all(self, status=0):
        """Rank 0's standard output and error. The others must have said nothing."""
        said = [self.finish(rank, status) for rank in range(len(self))]
        assert set(said[1:]) == {("", "")}, said[1:]
        return said[0]


def ip(words):
    subprocess.run(["ip", *words.split()], check=True, capture_output=True)


@contextmanager
def hosts(count):
    """The names of namespaces that two switches join. Host i is 10.N.0.(i + 1) on its interface netN."""
    switch, *names = (f"shoal-{os.getpid()}-{name}" for name in ["switch", *range(count)])
    made = []
    try:
        try:
            for name in [switch, *names]:
                ip(f"netns add {name}")
                made.append(name)
            for net in (1, 2):
                ip(f"-n {switch} link add name net{net} up type bridge")
                for index, name in enumerate(names):
                    port = f"port{net}-{index}"
                    ip(f"-n {switch} link add name {port} type veth peer name net{net} netns {name}")
                    ip(f"-n {switch} link set {port} master net{net} up")
                    ip(f"-n {name} address add 10.{net}.0.{index + 1}/24 dev net{net}")
                    ip(f"-n {name} link set net{net} up")
                    ip(f"-n {name} link set lo up")
        except (OSError, subprocess.CalledProcessError) as error:
            pytest.skip(f"network namespaces cannot be made here: {getattr(error, 'stderr', error)}")
        yield names
    finally:
        for name in made:
            ip(f"netns delete {name}")


def inside(names):
    return [["ip", "netns", "exec", name] for name in names]


def as_host(namespace, name, hosts_file):
    """The words before a command that runs under that host name, with those names for /etc/hosts.

    Killing it ends all that it has started.
    """
    own = ["unshare", "--uts", "--mount", "--pid", "--mount-proc", "--fork", "--kill-child"]
    script = 'hostname "$1" && mount --bind "$2" /etc/hosts && shift 2 && exec "$@"'
    words = [*inside([namespace])[0], *own, "sh", "-c", script, "sh", name, str(hosts_file)]
    trial = subprocess.run([*words, "true"], capture_output=True, text=True, check=False)
    if trial.returncode != 0:
        pytest.skip(f"a host cannot be given its own name and processes here: {trial.stderr}")
    return words


def unplug(names, index, net):
    """At the switch, so that what is sent to the host goes unanswered."""
    ip(f"-n {names[0].removesuffix('0')}switch link set port{net}-{index} nomaster")
