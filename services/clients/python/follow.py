"""Follow a route's tap, print each output, and keep the place in the offset-keeper.

A tap shows only what flows now, and drops outputs for a slow reader. The offsets
keep a restart from printing a record again; they bring nothing back.
"""

import argparse
import sys
from typing import NamedTuple

import grpc

from shunt.flow.v1 import flow_pb2
from shunt.offsetkeeper.v1 import offset_keeper_pb2, offset_keeper_pb2_grpc
from shunt.router.v1 import router_pb2, router_pb2_grpc

# The name that the keeper gives a consumer's only sink.
SINK = "default"


class Partition(NamedTuple):
    topic: str
    number: int


class Offsets:
    """One group's positions."""

    def __init__(self, channel: grpc.Channel, group: str) -> None:
        self._keeper = offset_keeper_pb2_grpc.OffsetKeeperStub(channel)
        self._group = group
        self._opened: dict[Partition, flow_pb2.Position] = {}

    def open(self, p: Partition) -> flow_pb2.Position:
        """Return the group's position. Ask the keeper on the first call, and again after a seek."""
        if p not in self._opened:
            asked = offset_keeper_pb2.OpenPartition(topic=p.topic, partition=p.number)
            request = offset_keeper_pb2.OpenRequest(group=self._group, partitions=[asked])
            opened = self._keeper.Open(request).partitions[0]
            if opened.halt:
                sys.exit(f"{p.topic}/{p.number} is halted until a seek: {opened.halt}")
            self._opened[p] = opened.offsets.sinks[SINK]
        return self._opened[p]

    def commit(self, p: Partition, next_offset: int) -> None:
        """Record that all records below next_offset are done, on the timeline that open returned."""
        position = flow_pb2.Position(timeline=self._opened[p].timeline, offset=next_offset)
        moved = flow_pb2.PartitionPositions(topic=p.topic, partition=p.number, sinks={SINK: position})
        try:
            self._keeper.Commit(offset_keeper_pb2.CommitRequest(group=self._group, partitions=[moved]))
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.FAILED_PRECONDITION:
                raise
            del self._opened[p]  # A seek has started a new timeline, so the partition must be opened again.


def handle(offsets: Offsets, response: router_pb2.TapResponse) -> None:
    """Print an output and commit its record, unless the record is below the opened position."""
    p = Partition(response.source_topic, response.position.partition)
    offset = response.position.offset
    if offset >= offsets.open(p).offset:
        print(f"{p.topic}/{p.number}/{offset} {response.output.value}", flush=True)
        offsets.commit(p, offset + 1)


def follow(channel: grpc.Channel, route: str, offsets: Offsets) -> None:
    for response in router_pb2_grpc.RouterStub(channel).Tap(router_pb2.TapRequest(route=route)):
        if response.HasField("output"):
            handle(offsets, response)
        elif response.lost:
            print(f"lost {response.lost} outputs", file=sys.stderr)
        else:
            print("the tap is open", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--router", default="127.0.0.1:7402", help="the router's address")
    parser.add_argument("--keeper", default="127.0.0.1:7403", help="the offset-keeper's address")
    parser.add_argument("--route", default="facts", help="the route to follow")
    parser.add_argument("--group", default="tap-client", help="the group to keep offsets for")
    args = parser.parse_args()
    with grpc.insecure_channel(args.router) as router, grpc.insecure_channel(args.keeper) as keeper:
        try:
            follow(router, args.route, Offsets(keeper, args.group))
        except grpc.RpcError as error:
            sys.exit(f"{error.code().name}: {error.details()}")


if __name__ == "__main__":
    main()
