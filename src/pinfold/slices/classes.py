"""The selector of each DeviceClass that the chart installs, for commands that have no cluster to ask."""

_CPU = 'device.attributes["dra.cpu"]'
_OF_CPUS = {
    "single": ".?numCPUs.orValue(0) == 0",
    "group": f'.?numCPUs.orValue(0) > 0 && {_CPU}.?level.orValue("") == ""',
    **{level: f'.?level.orValue("") == "{level}"' for level in ("core", "l3", "numa", "socket")},
    **{kind: f'.?coreType.orValue("") == "{kind}"' for kind in ("p-core", "e-core")},
    "isolated": ".?isolated.orValue(false)",
    "quiet": ".?quiet.orValue(false)",
}
_OF_MEMORY = {
    "dra.memory": ".?hugeTLB.orValue(true) == false",
    "dra.hugepages-2m": '.?pageSize.orValue("") == "2Mi"',
    "dra.hugepages-1g": '.?pageSize.orValue("") == "1Gi"',
}
CLASS_SELECTORS = {
    **{driver: f'device.driver == "{driver}"' for driver in ("dra.cpu", "dra.cache")},
    **{f"dra.cpu-{name}": f'device.driver == "dra.cpu" && {_CPU}{test}' for name, test in _OF_CPUS.items()},
    **{
        name: f'device.driver == "dra.memory" && device.attributes["resource.kubernetes.io"]{test}'
        for name, test in _OF_MEMORY.items()
    },
}
