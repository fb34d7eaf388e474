"""Nothing is sold twice: Pinfold's pure rules among models of the scheduler, the kubelet and the kernel."""
