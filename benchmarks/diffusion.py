"""Raw diffusion runs to `fa` through the command line, beside the same steps by DIPY and ANTsPy.

    NEUROSTRATA_TEST_DATA=… NEUROSTRATA_RESOURCES=… python benchmarks/diffusion.py [PERSON …]

Our time has start-up, the validator, writing and the report in it. The peer's has none of them,
nor a projection, a gradient check or the T1w's brain extraction, which neither library offers. We
segment the T1w and register it to a template on the way; the peer's time for those stands apart.
"""

import os
import resource
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

os.environ["ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS"] = "1"

import ants
import numpy as np
from dipy.core.gradients import gradient_table
from dipy.denoise.gibbs import gibbs_removal
from dipy.denoise.localpca import mppca
from dipy.reconst.dti import TensorModel
from dipy.segment.mask import median_otsu
from timing import command, cpu_seconds, real_data

from bids_app.formats.images import Volume
from bids_app.formats.series import Encoding, Gradients
from bids_app.inputs.diffusion import read_run
from bids_app.participant.anatomy.registration import to_ants
from bids_app.runtime.resources import locate
from bids_app.simulate.diffusion import even_gradients, simulate_run, write_run
from bids_app.simulate.heads import centred_grid

PEOPLE = ("philips32", "uih", "xa30", "large")


def ours(bids, out, person):
    def used():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    start, options = used(), ("--participant-label", person, "--measures", "fa", "--nprocs", 1)
    _, peak_gb, _ = command(bids, out, "participant", *options)
    return used() - start, peak_gb


def peer(folder, t1w_mask):
    seconds = Counter()

    def timed(step, function, *args, **options):
        spent, result = cpu_seconds(lambda: function(*args, **options))
        seconds[step] += spent
        return result

    runs, images = [read_run(path) for path in sorted(folder.glob("dwi/*_dwi.nii.gz"))], []
    for run in runs:
        _, mask = timed("mask", median_otsu, run.b0.data)
        data = np.nan_to_num(timed("denoise", mppca, run.data, mask=mask))
        data = timed("gibbs", gibbs_removal, data, slice_axis=run.slice_axis)
        images += [to_ants(Volume(volume, run.affine)) for volume in np.moveaxis(data, -1, 0)]
    images[1:] = [
        timed("motion", ants.registration, images[0], image, "Affine")["warpedmovout"]
        for image in images[1:]
    ]
    if t1w_mask:
        t1w, brain = to_ants(Volume.load(next(folder.glob("anat/*T1w.nii.gz")))), to_ants(t1w_mask)
        t1w = timed("t1w", ants.n4_bias_field_correction, t1w, brain) * brain
        timed("t1w", ants.registration, images[0], t1w, "SyN", restrict_transformation=(0, 1, 0))
    _, mask = timed("mask", median_otsu, images[0].numpy())
    timed("bias", ants.n4_bias_field_correction, images[0], images[0].new_image_like(mask * 1.0))
    table = Gradients.join([run.gradients for run in runs])
    model = TensorModel(gradient_table(table.bvals, bvecs=table.directions))
    fit = timed("tensor", model.fit, np.stack([i.numpy() for i in images], axis=-1), mask=mask)
    maps = [to_ants(Volume(values, runs[0].affine)) for values in (fit.fa, fit.md, fit.ad, fit.rd)]
    template = to_ants(Volume.load(locate({}, ["fa-template"])["fa-template"]))
    warp = timed("template", ants.registration, template, maps[0], "SyN")["fwdtransforms"]
    for image in maps[1:]:
        timed("template", ants.apply_transforms, template, image, warp)
    return seconds


def peer_segmentation(folder, t1w_mask):
    t1w, brain = to_ants(Volume.load(next(folder.glob("anat/*T1w.nii.gz")))), to_ants(t1w_mask)
    template = to_ants(Volume.load(locate({})["t1w-template"]))
    # The default neighbourhood is for 2D images, and is refused for 3D ones.
    seconds, _ = cpu_seconds(lambda: ants.atropos(t1w, brain, m="[0.2,1x1x1]"))
    return seconds + cpu_seconds(lambda: ants.registration(template, t1w * brain, "SyN"))[0]


def write_large(bids):
    """A simulated head at the size of UK Biobank's protocol, with reversed unweighted volumes."""
    shape = (104, 104, 72)
    shells = [even_gradients(50, 1000, n_unweighted=3), even_gradients(50, 2000, n_unweighted=2)]
    tables = {"AP": (-1, Gradients.join(shells)), "PA": (1, even_gradients(0, n_unweighted=3))}
    for label, (polarity, table) in tables.items():
        run = simulate_run(
            gradients=table,
            shape=shape,
            affine=centred_grid(shape, 2.0),
            encoding=Encoding(1, polarity, 0.05),
            field_hz=60,
        )
        write_run(bids / f"sub-large/dwi/sub-large_dir-{label}_dwi.nii.gz", run)
    (bids / "dataset_description.json").write_text('{"Name": "large", "BIDSVersion": "1.11.1"}')


def main(people, work):
    real, large = real_data() / "raw/bids-dwi", work / "bids"
    if "large" in people:
        write_large(large)
    # Ours all come first, since a child's peak memory is at least that of its parent.
    first, again = (
        {name: ours(large if name == "large" else real, work / name, name) for name in people}
        for _ in range(2)
    )
    for name, (seconds, peak_gb) in first.items():
        print(f"{name}: {seconds:.0f} s, again {again[name][0]:.0f} s, {peak_gb:.1f} GB")
        if name == "large":
            continue
        masks = (work / name).glob("sub-*/anat/*desc-brain_mask.nii.gz")
        folder, mask = real / f"sub-{name}", next(map(Volume.load, masks), None)
        theirs = peer(folder, mask)
        print("  " + ", ".join(f"{step} {spent:.0f}" for step, spent in theirs.most_common()))
        print(f"  peer {theirs.total():.0f} s, ratio {seconds / theirs.total():.2f}")
        if mask:
            whole = theirs.total() + peer_segmentation(folder, mask)
            print(f"  with the T1w's segmentation {whole:.0f} s, ratio {seconds / whole:.2f}")


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(sys.argv[1:] or PEOPLE, Path(scratch))
