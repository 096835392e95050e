"""All runs' volumes on the first run's grid."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bids_app.formats.images import Volume
from bids_app.formats.series import Gradients, Series
from bids_app.participant.diffusion.alignment.acquisitions import Acquisition
from bids_app.participant.diffusion.alignment.head import Head
from bids_app.participant.diffusion.alignment.shell import Shell
from bids_app.runtime.parallel import parallel_map

# An outermost slice stands for what lies less than a voxel beyond its centre.
OVERHANG = 0.999
TENSOR_DIRECTIONS = 6


@dataclass(frozen=True)
class Merged:
    series: Series
    covered: Volume
    poses: np.ndarray
    """(volumes, 4, 4), from the head's world to each volume's."""
    outlier_slices: np.ndarray


def split_shells(acquisitions: list[Acquisition]) -> list[Shell]:
    """From the lowest up, with each volume where its run was placed."""
    gradients = Gradients.join([a.run.gradients for a in acquisitions])
    frames = [a.volume(index) for a in acquisitions for index in range(len(a.shells))]
    shells = np.concatenate([a.shells for a in acquisitions])
    runs = np.repeat(np.arange(len(acquisitions)), [len(a.shells) for a in acquisitions])
    slice_axes = np.array([a.run.slice_axis for a in acquisitions])
    return [
        Shell(
            volumes,
            [frames[volume] for volume in volumes],
            gradients.directions[volumes] * gradients.weighted[volumes, None],
            runs[volumes],
            slice_axes[runs[volumes]],
            [np.empty(0, int)] * len(volumes),
        )
        for volumes in (np.flatnonzero(shells == shell) for shell in np.unique(shells))
    ]


def merge(
    acquisitions: list[Acquisition],
    shells: list[Shell],
    head: Head,
    read: Callable[[Shell, int], tuple[np.ndarray, np.ndarray]],
) -> Merged:
    """`read` gives a volume's corrected values and where they are missing, both flat."""
    gradients = Gradients.join([a.run.gradients for a in acquisitions])
    shape = head.brain.data.shape
    data = np.empty((*shape, len(gradients)), np.float32, order="F")
    poses, outliers = np.empty((len(gradients), 4, 4)), np.zeros(len(gradients), int)
    counts = np.zeros((2, head.brain.data.size), np.int32)
    for shell in shells:
        values, missing = _read_shell(shell, head, read)
        if missing.any() and len(values) > 1:
            shell.complete(values, missing, head.brain.data.ravel())
        for volume, row in zip(shell.volumes, values, strict=True):
            data[..., volume] = np.maximum(row, 0).reshape(shape)
        counts[int(gradients.weighted[shell.volumes[0]])] += len(values) - missing.sum(axis=0)
        poses[shell.volumes] = [frame.pose for frame in shell.frames]
        outliers[shell.volumes] = [len(lost) for lost in shell.dropouts]

    n_weighted = int(gradients.weighted.sum())
    fewest = min(filter(None, (a.run.gradients.weighted.sum() for a in acquisitions)), default=0)
    # Six directions make a tensor. In a run of only six, one may be predicted from the rest.
    needed = min(max(TENSOR_DIRECTIONS, fewest // 2), n_weighted - 1)
    covered = ((counts[0] > 0) & (counts[1] >= needed)).reshape(shape)
    turned = gradients.turned(poses[:, :3, :3].swapaxes(1, 2))
    return Merged(
        Series(data, head.brain.affine, turned), head.brain.like(covered), poses, outliers
    )


def _read_shell(
    shell: Shell, head: Head, read: Callable[[Shell, int], tuple[np.ndarray, np.ndarray]]
) -> tuple[np.ndarray, np.ndarray]:
    values = np.empty((len(shell.frames), head.brain.data.size), np.float32)
    missing = np.empty(values.shape, bool)

    def store(index: int) -> None:
        values[index], missing[index] = read(shell, index)

    parallel_map(store, range(len(values)))
    return values, missing
