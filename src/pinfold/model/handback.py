"""How a node marks a claim that it cannot deliver: in the `status.devices` entries of its own devices."""

# Of the condition Ready, and then of the pod's status, its condition DisruptionTarget and its event.
UNDELIVERABLE = "ClaimUndeliverable"
# In the entry's data: the UIDs of the pods that the claim was reserved for. A later one gets its own try.
REFUSED_PODS = "refusedPods"
