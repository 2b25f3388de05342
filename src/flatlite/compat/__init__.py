"""Other runtimes' import names and APIs, over ours."""
