"""The kubelet's PodResources socket, on grpcio."""

import asyncio

import grpc

from testing.wire import Fields, encode


class FakePodResources:
    """`pods` has, by name, the names of each container's claims. All are in the namespace `default`."""

    def __init__(self, kubelet_root, pods):
        self.pods = pods
        self.devices = {}  # By pod and container: each device's resource, id and NUMA nodes.
        self.refusals = []  # The statuses of the next calls.
        self.is_stalled = False
        self.calls = 0
        self._path = kubelet_root / "pod-resources/kubelet.sock"

    async def __aenter__(self):
        self._path.parent.mkdir(parents=True, exist_ok=True)
        methods = dict.fromkeys(("List", "Get"), grpc.unary_unary_rpc_method_handler(self._answer))
        self._server = grpc.aio.server(
            handlers=[grpc.method_handlers_generic_handler("v1.PodResourcesLister", methods)]
        )
        self._server.add_insecure_port(f"unix:{self._path}")
        await self._server.start()
        return self

    async def __aexit__(self, *_):
        await self._server.stop(None)

    async def _answer(self, request, context):
        self.calls += 1
        if self.is_stalled:
            await asyncio.Event().wait()
        if self.refusals:
            await context.abort(self.refusals.pop(), "rejected")
        names = list(self.pods)
        if name := Fields(request).text(1):
            if (Fields(request).text(2), name in self.pods) != ("default", True):
                await context.abort(grpc.StatusCode.UNKNOWN, f"pod {name} not found")
            names = [name]
        pods = [{1: pod, 2: "default", 3: [self._container(pod, c) for c in self.pods[pod]]} for pod in names]
        return encode({1: pods})

    def _container(self, pod, name):
        """As the kubelet does, it lists a device once for each of its NUMA nodes."""
        devices = [
            {1: resource, 2: [id_], 3: None if number is None else {1: [{1: number}]}}
            for resource, id_, numbers in self.devices.get((pod, name), ())
            for number in numbers or [None]
        ]
        claims = [{2: claim, 3: "default", 4: [{2: "dra.cpu"}]} for claim in self.pods[pod][name]]
        return {1: name, 2: devices, 5: claims}
