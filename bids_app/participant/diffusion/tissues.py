"""A person's brain by tissue, which alignment and tracking both lean on."""

from dataclasses import dataclass

from bids_app.formats.images import Volume


@dataclass(frozen=True)
class Tissues:
    """Fractions on one grid. All are zero outside the brain."""

    gm: Volume
    wm: Volume
    csf: Volume
