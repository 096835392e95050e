"""The built-in engine: estimate each volume's pose and eddy currents, then interpolate it once."""

import numpy as np

from bids_app.participant.diffusion.alignment.acquisitions import Acquisition
from bids_app.participant.diffusion.alignment.head import Head
from bids_app.participant.diffusion.alignment.merging import OVERHANG, Merged, merge, split_shells
from bids_app.participant.diffusion.alignment.motion import align_shell
from bids_app.participant.diffusion.alignment.shell import Shell


def correct_volumes(acquisitions: list[Acquisition], head: Head) -> Merged:
    b0 = head.resample(acquisitions[0].frame)
    shells = split_shells(acquisitions)
    shells = [
        shell if number == 0 and len(shell.frames) == 1 else align_shell(shell, head, b0)
        for number, shell in enumerate(shells)
    ]
    # The first unweighted volume defines the head's world, so what it seems to move is error.
    shells[0] = shells[0].moved(np.linalg.inv(shells[0].frames[0].pose))

    def read(shell: Shell, index: int) -> tuple[np.ndarray, np.ndarray]:
        sample = shell.patched(index).sharp().sample(head.voxels)
        missing = (sample.depth < -OVERHANG) | shell.near_dropout(index, sample.voxels)
        return sample.values * acquisitions[shell.runs[index]].gain, missing

    return merge(acquisitions, shells, head, read)
