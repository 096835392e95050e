"""The built-in engine: estimate each volume's pose and eddy currents, then interpolate it once."""

from dataclasses import replace

import numpy as np

from bids_app.formats.series import Run
from bids_app.participant.diffusion.alignment.acquisitions import Acquisition
from bids_app.participant.diffusion.alignment.head import Head
from bids_app.participant.diffusion.alignment.merging import OVERHANG, Merged, merge, split_shells
from bids_app.participant.diffusion.alignment.motion import align_shell
from bids_app.participant.diffusion.alignment.shell import Shell


def correct_volumes(acquisitions: list[Acquisition], guides: list[Run], head: Head) -> Merged:
    b0 = head.resample(acquisitions[0].frame)
    # Denoising mixes a run's volumes, which in a small, faint shell looks like movement.
    shells = split_shells(
        [replace(a, run=run) for a, run in zip(acquisitions, guides, strict=True)]
    )
    shells = [
        shell if number == 0 and len(shell.frames) == 1 else align_shell(shell, head, b0)
        for number, shell in enumerate(shells)
    ]
    # The first unweighted volume defines the head's world, so what it seems to move is error.
    shells[0] = shells[0].moved(np.linalg.inv(shells[0].frames[0].pose))

    volumes = [a.run.volume(index) for a in acquisitions for index in range(len(a.shells))]
    for shell in shells:
        for index, volume in enumerate(shell.volumes):
            shell.frames[index] = replace(shell.frames[index], image=volumes[volume])

    def read(shell: Shell, index: int) -> tuple[np.ndarray, np.ndarray]:
        sample = shell.patched(index).sharp().sample(head.voxels)
        missing = (sample.depth < -OVERHANG) | shell.near_dropout(index, sample.voxels)
        return sample.values * acquisitions[shell.runs[index]].gain, missing

    return merge(acquisitions, shells, head, read)
