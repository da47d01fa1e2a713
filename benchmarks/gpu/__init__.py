"""Whether glotta is right and fast on this machine's GPU, with no network and no data files. See docs/gpu.md."""
