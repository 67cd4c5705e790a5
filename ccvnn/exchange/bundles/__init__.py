"""Bundles: graphs and their weights in one safetensors file, specified in docs/bundle-format.md."""

from ccvnn.exchange.bundles.loading import Bundle
from ccvnn.exchange.bundles.writing import export

__all__ = ["Bundle", "export"]
