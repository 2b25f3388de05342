"""Hashes of text, for the keys of caches. They are BLAKE3, since `hashlib` takes milliseconds to load OpenSSL."""

from blake3 import blake3


def digest_of(text: str) -> str:
    """A text's hash, as 64 hexadecimal digits."""
    return blake3(text.encode(errors="surrogatepass")).hexdigest()
