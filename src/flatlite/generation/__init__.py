"""Text from language models. Tokenisers and templates come from the libraries of the extra `generate`."""

from flatlite.generation.generator import Reply, TextGenerator

__all__ = ["Reply", "TextGenerator"]
