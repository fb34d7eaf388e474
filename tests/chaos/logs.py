"""The logs of Pinfold's containers. The kubelet removes them with their pod, and keeps only two runs."""

_KEPT = "/var/log/chaos"
# A hard link also gets what is written later.
_KEEP = f"""
mkdir -p {_KEPT}; cd /var/log/pods
for log in kube-system_*/agent/*.log kube-system_*/standby/*.log kube-system_*/controller/*.log; do
    pod=${{log#*_}}; kept={_KEPT}/${{pod%%_*}}.${{log##*/}}
    [ -e "$kept" ] || ln "$log" "$kept"
done
"""


def keep_logs(node):
    node.run(["sh", "-c", _KEEP], check=False)


def kept_logs(node):
    """All in the order of time, each line after the name of its pod and its count of restarts."""
    keep_logs(node)
    lines = node.run(["sh", "-c", f"cd {_KEPT} && grep -H '' *"], check=False).splitlines()
    return "\n".join(sorted(lines, key=lambda line: line.partition(":")[2]))
