"""Where the API server keeps the objects of DRA."""

DRA = "/apis/resource.k8s.io/v1"
CLAIMS = f"{DRA}/resourceclaims"
CLASSES = f"{DRA}/deviceclasses"
SLICES = f"{DRA}/resourceslices"
