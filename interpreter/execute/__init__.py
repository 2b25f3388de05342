"""From a prepared graph to runs: sharing it among delegates, giving it memory, and the session that a user calls."""
