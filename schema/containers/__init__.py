"""Files that hold models: bundles, .litertlm and C source. A new kind is a module here, and is in `unwrap.KINDS`."""
