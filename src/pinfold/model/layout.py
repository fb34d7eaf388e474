"""Where on a node the agent and its standby find the runtime and each other."""

NRI_SOCKET = "/var/run/nri/nri.sock"
CDI_DIRECTORY = "/var/run/cdi"
LEDGER_FOLDER = ".pinfold"  # In the CDI directory.
POOL_FILE = "pool"  # In the ledger's folder.
BOOT_ID = "/proc/sys/kernel/random/boot_id"  # Not under the host root: every container sees the host's.
