"""The IR: tasks over strided views of buffers, with their verifier and printer. It knows no op and no target."""
