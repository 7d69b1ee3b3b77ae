"""Passes frames between two interfaces, each a fixed time late: python delay_line.py ONE OTHER SECONDS.

Not every kernel has netem.
"""

import collections
import select
import socket
import sys
import time

ALL_PROTOCOLS = 3
SOL_PACKET, PACKET_VNET_HDR, PACKET_IGNORE_OUTGOING = 263, 15, 23


def tap(interface: str) -> socket.socket:
    made = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(ALL_PROTOCOLS))
    # The header says which checksums the sender has left to the hardware.
    made.setsockopt(SOL_PACKET, PACKET_VNET_HDR, 1)
    made.setsockopt(SOL_PACKET, PACKET_IGNORE_OUTGOING, 1)
    made.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 22)
    made.bind((interface, 0))
    return made


def main() -> None:
    one, other, delay = tap(sys.argv[1]), tap(sys.argv[2]), float(sys.argv[3])
    under_way: collections.deque[tuple[float, socket.socket, bytes]] = collections.deque()
    print(flush=True)
    while True:
        wait = max(under_way[0][0] - time.monotonic(), 0) if under_way else None
        for source in select.select([one, other], [], [], wait)[0]:
            under_way.append(
                (time.monotonic() + delay, other if source is one else one, source.recv(1 << 17))
            )
        while under_way and under_way[0][0] <= time.monotonic():
            _, target, frame = under_way.popleft()
            target.send(frame)


if __name__ == "__main__":
    main()
