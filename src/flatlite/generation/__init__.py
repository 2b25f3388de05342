"""Text from language models. Tokenisers and templates come from the libraries of the extra `generate`."""

from flatlite.generation.generator import Reply, ReplyStream, TextGenerator
from flatlite.generation.streaming import Piece

__all__ = ["Piece", "Reply", "ReplyStream", "TextGenerator"]
