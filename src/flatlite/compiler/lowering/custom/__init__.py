"""Rules for the custom ops that are built in. Each op's formula is in the module of the same name in `ops.custom`."""
