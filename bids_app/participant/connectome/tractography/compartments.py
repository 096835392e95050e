"""The five-tissue image, which says where a streamline may start, run and end."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from nibabel.affines import apply_affine

from bids_app.errors import DataError
from bids_app.formats.images import Volume
from bids_app.inputs.atlases import BRAINSTEM, NUCLEI
from bids_app.participant.anatomy.morphology import erode
from bids_app.participant.tissues import Tissues

# The values of the atlas of deep structures.
# In MRtrix3's order. Its fifth tissue, lesions, is left empty.
CORTEX, DEEP_GREY, WHITE, FLUID, OUTSIDE = range(5)

NUCLEUS_RIM_MM = 3.2
BRAINSTEM_EXIT_MM = 6.0
MARGIN_MM = 3.0


@dataclass(frozen=True)
class Compartments:
    fractions: Volume
    """(x, y, z, 5). They sum to 1, or to 0 where a streamline may leave."""

    @classmethod
    def of(cls, tissues: Tissues, deep: Volume, mask: Volume) -> "Compartments":
        """`mask` is where there is diffusion signal; `deep` lies on the grid of `tissues`."""
        covered = mask.onto(deep).data >= 0.5
        total = np.maximum(tissues.gm.data + tissues.wm.data, 1)
        grey, white = tissues.gm.data / total, tissues.wm.data / total
        nuclei, stem = deep.data == NUCLEI, deep.data == BRAINSTEM
        # The thalamus and pallidum look white, but an atlas's rim can lie on the internal capsule.
        cores = erode(deep.like(nuclei), NUCLEUS_RIM_MM).data if nuclei.any() else nuclei
        fractions = np.zeros((*grey.shape, 5), np.float32)
        fractions[..., CORTEX] = grey * ~(nuclei | stem)
        fractions[..., DEEP_GREY] = grey * nuclei + white * cores
        fractions[..., WHITE] = white * ~cores + grey * stem
        fractions[..., FLUID] = np.maximum(1 - grey - white, 0)
        fractions[~covered | _lower_end(deep.like(stem & (grey + white > 0.5)))] = 0
        if not (fractions[..., WHITE] > 0.5).any():
            raise DataError(
                "No white matter lies inside the diffusion images' brain mask. Check the mask and "
                "the alignment of the diffusion images with the tissues."
            )

        brain = deep.like(covered)
        padded = brain.trim(MARGIN_MM)
        block = fractions[brain.box()]
        margins = np.subtract(padded.data.shape, block.shape[:3]) // 2
        return cls(padded.like(np.pad(block, [*zip(margins, margins, strict=True), (0, 0)])))

    def fraction(self, compartment: int) -> Volume:
        return self.fractions.like(self.fractions.data[..., compartment])

    def share(self, compartment: int, grid: Volume) -> np.ndarray:
        """How much of each voxel of a coarser `grid` the compartment fills."""
        return self.fraction(compartment).blur_to(grid.voxel_mm.mean()).onto(grid).data

    @cached_property
    def classes(self) -> Volume:
        """The compartment that prevails in each cubic millimetre, along the world's axes."""
        grid = self.fraction(WHITE).grid(1.0)
        cortex, deep, white, fluid = (self.fraction(c).onto(grid).data for c in range(OUTSIDE))
        classes = np.full(grid.data.shape, WHITE, np.uint8)
        classes[cortex + deep >= white] = DEEP_GREY
        classes[(classes == DEEP_GREY) & (cortex >= deep)] = CORTEX
        classes[(fluid >= cortex) & (fluid >= deep) & (fluid >= white)] = FLUID
        classes[cortex + deep + white + fluid < 0.5] = OUTSIDE
        return grid.like(classes)

    @property
    def seeds(self) -> Volume:
        return self.classes.like(self.classes.data == WHITE)


def _lower_end(stem: Volume) -> np.ndarray:
    """Where the brainstem's fibres leave for the spinal cord."""
    end = np.zeros_like(stem.data)
    heights = apply_affine(stem.affine, np.argwhere(stem.data))[:, 2]
    end[stem.data] = heights < heights.min(initial=np.inf) + BRAINSTEM_EXIT_MM
    return end
