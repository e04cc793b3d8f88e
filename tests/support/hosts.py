"""Several hosts on one machine: network namespaces, joined by a bridge. It needs root.

They share the files and the process ids. The bridge has a namespace of its own, so nothing
reaches the machine's network, and nothing is left when their processes have ended.
"""

import contextlib
import os
import subprocess
from pathlib import Path

import psutil

INTERFACE = "eth0"


class Host:
    """`prefix` goes before a command that is to run here. Its name is its address."""

    interface = INTERFACE

    def __init__(self, pid, address=None):
        self.pid, self.address, self._namespace = pid, address, _namespace_of(pid)
        self.prefix = ["nsenter", f"--target={pid}", "--net", "--uts"]

    def run(self, *command):
        subprocess.run([*self.prefix, *map(str, command)], check=True)

    def start(self, *command, **options):
        """A `Popen`, whose `pid` is the command's own."""
        return subprocess.Popen([*self.prefix, *map(str, command)], **options)

    def has(self, pid):
        return _namespace_of(pid) == self._namespace

    def processes(self):
        return [p for p in psutil.process_iter() if p.pid != self.pid and self.has(p.pid)]

    def traffic(self):
        """The bytes that it has sent, and received."""
        lines = Path(f"/proc/{self.pid}/net/dev").read_text().splitlines()
        (counts,) = [x.partition(":")[2].split() for x in lines if f"{INTERFACE}:" in x]
        return int(counts[8]), int(counts[0])

    def cut(self):
        """Packets to it and from it vanish, and neither end is told."""
        self._switch.run("ip", "link", "set", self._port, "nomaster")

    def mend(self):
        self._switch.run("ip", "link", "set", self._port, "master", "bridge0")

    def kill(self):
        """Kills all of its processes. After `cut`, that is a power cut."""
        while processes := self.processes():
            for end in (psutil.Process.suspend, psutil.Process.kill):  # None sees another die.
                for process in processes:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        end(process)

    def _plug_into(self, switch, port):
        self._switch, self._port = switch, port
        far_end = ["peer", "name", INTERFACE, "netns", self.pid]
        switch.run("ip", "link", "add", port, "up", "type", "veth", *far_end)
        self.mend()
        self.run("ip", "address", "add", f"{self.address}/24", "dev", INTERFACE)
        for device in ("lo", INTERFACE):
            self.run("ip", "link", "set", device, "up")


def _namespace_of(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/ns/net").readlink()


@contextlib.contextmanager
def _new_host(address=None):
    holder = ["unshare", "--net", "--uts", "sh", "-c", "echo made; exec cat"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(holder, **pipes, start_new_session=True) as process:
        try:
            assert process.stdout.readline(), "Hosts need root."
            host = Host(process.pid, address)
            assert _namespace_of(process.pid) and not host.has(os.getpid()), "It is not apart."
            try:
                host.run("hostname", address or "switch")
                yield host
            finally:
                host.kill()
        finally:
            process.kill()


@contextlib.contextmanager
def network(count, from_here=False):
    """Yields `count` hosts, 10.77.0.1 and on. All that runs on them is killed afterwards.

    With `from_here`, the first is the caller's own namespace, which must have only loopback.
    It keeps its name.
    """
    with contextlib.ExitStack() as stack:
        switch, hosts = stack.enter_context(_new_host()), []
        switch.run("ip", "link", "add", "bridge0", "up", "type", "bridge")
        for number in range(1, count + 1):
            address, port = f"10.77.0.{number}", f"port{number}"
            if from_here and not hosts:
                assert psutil.net_if_addrs().keys() == {"lo"}, "This namespace is not private."
                hosts.append(Host(os.getpid(), address))
            else:
                hosts.append(stack.enter_context(_new_host(address)))
            hosts[-1]._plug_into(switch, port)
            stack.callback(switch.run, "ip", "link", "delete", port)
        yield hosts
