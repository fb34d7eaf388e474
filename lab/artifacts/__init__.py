"""`make release`: the files of one version, made from one commit."""
