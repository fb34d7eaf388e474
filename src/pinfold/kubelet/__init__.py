"""The kubelet's plugin protocols, over gRPC."""
