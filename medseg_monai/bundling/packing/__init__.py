"""``medseg pack``: a trained bundle as a zip that includes its code and no patient data."""

from .archive import pack_bundle

__all__ = ["pack_bundle"]
