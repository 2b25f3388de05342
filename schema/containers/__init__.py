"""Files that hold models: bundles and C source. A new kind is a module here, and a line in `unwrap.KINDS`."""
