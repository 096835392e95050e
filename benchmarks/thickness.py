"""Built-in thickness and volumes beside FreeSurfer's, on a planted thinning and on a second scan.

    python benchmarks/thickness.py WORK_DIR

Segmentations and warps are kept in WORK_DIR, so a second run repeats only the measurements.
"""

import resource
import sys
from pathlib import Path

import numpy as np
from anatomy import FREESURFER_PAIR, dice, freesurfer, make_plan
from anatomy import SUBCORTICAL as ASEG
from nibabel.affines import from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation
from timing import cpu_seconds, real_data

from bids_app.formats.images import Volume
from bids_app.formats.morphometry import HEMISPHERES, STRUCTURES
from bids_app.formats.surface import SURFACE_RESOURCES, Fsaverage4, fsaverage5
from bids_app.participant.anatomy.registration import Warp
from bids_app.participant.anatomy.workflow import name_files, segment
from bids_app.participant.bridge import make_bridge
from bids_app.participant.thickness.builtin import RESOURCES, measure
from bids_app.participant.tissues import Tissues
from bids_app.runtime.resources import locate
from bids_app.study.scan import Scan

WHITE, VENTRICLES = [2, 41], [4, 43]
THINNING_MM = 0.3
# By their numbers in aparc+aseg. One loses its inner edge to white matter, one its outer to fluid.
FROM_INSIDE, FROM_OUTSIDE = (1027, "lh_rostralmiddlefrontal"), (2008, "rh_inferiorparietal")


def second_scan(head):
    """Turned by 10°, with Rician noise of 3% of white matter's intensity on top of its own."""
    turn = Rotation.from_rotvec(np.radians([7, -4, 6])).as_matrix()
    matrix = from_matvec(turn, head.centre - turn @ head.centre + 0.4)
    turned = head.onto(head, matrix, order=3).data
    white = np.median(head.data[np.isin(freesurfer("sub-0001", "aseg").data, WHITE)])
    noise = np.random.default_rng(0).normal(0, 0.03 * white, (2, *turned.shape))
    return head.like(np.hypot(turned + noise[0], noise[1]))


def freesurfer_regions(person):
    """Each region's white area, grey volume and thickness."""
    regions = {}
    for side in HEMISPHERES:
        text = (real_data() / f"raw/freesurfer/{person}/stats/{side}.aparc.stats").read_text()
        rows = (line.split() for line in text.splitlines() if not line.startswith("#"))
        regions |= {f"{side}_{row[0]}": np.array(row[2:5], float) for row in rows}
    return regions


def squeezed(block, labels, number, inside, mm):
    """The change in `block` if one edge of a region moves along FreeSurfer's white normals."""
    white, spacing = np.isin(labels, WHITE), block.voxel_mm
    depth = ndimage.distance_transform_edt(~white, spacing) - 0.5
    depth = np.where(white, 0.5 - ndimage.distance_transform_edt(white, spacing), depth)
    normal = np.array(np.gradient(ndimage.gaussian_filter(depth, 0.7), *spacing))
    normal /= np.maximum(np.linalg.norm(normal, axis=0), 1e-6)
    nearest = ndimage.distance_transform_edt(labels < 1000, return_indices=True)[1]
    knots = ([-4, -2, 0.7, 1.7], [0, -1, -1, 0]) if inside else ([0.5, 1.5, 5, 7], [0, 1, 1, 0])
    shift = mm * np.interp(depth, *knots) * (labels[tuple(nearest)] == number)
    voxels = np.indices(labels.shape) + shift * normal / spacing[:, None, None, None]
    return np.where(shift, ndimage.map_coordinates(block.data, voxels) - block.data, 0)


def thinned(head):
    """Two regions lose the grey matter of a layer `THINNING_MM` deep."""
    labels, data = freesurfer("sub-0001", "aparc+aseg").data, head.data.copy()
    fluid = np.median(data[ndimage.binary_erosion(np.isin(labels, VENTRICLES))])
    for (number, name), inside in ((FROM_INSIDE, True), (FROM_OUTSIDE, False)):
        box = head.like(labels == number).box(8)
        block, own = head.crop(box), labels[box]
        white = np.median(block.data[ndimage.binary_erosion(np.isin(own, WHITE))])
        contrast = (white if inside else fluid) - np.median(block.data[own == number])
        area, volume, thickness = freesurfer_regions("sub-0001")[name]
        area = area if inside else 2 * volume / thickness - area
        # Stretching a narrow sulcus makes little fluid, so the move is sized by what it removes.
        mm = THINNING_MM
        for _ in range(3):
            change = squeezed(block, own, number, inside, mm)
            removed_mm = change.sum() * 1000 * head.voxel_ml / contrast / area
            print(f"{name}: a move of {mm:.2f} mm removes {removed_mm:.3f} mm")
            mm *= THINNING_MM / removed_mm
        data[box] += change
    return head.like(data)


def segmented(work):
    head = real_data() / "raw/bids-t1w/sub-0001/anat/sub-0001_T1w.nii.gz"
    makers = {
        "sub-0001": lambda: Volume.load(head),
        "sub-flanker01": lambda: freesurfer("sub-flanker01", "norm"),
        "sub-again": lambda: second_scan(Volume.load(head)),
        "sub-thinned": lambda: thinned(Volume.load(head)),
    }
    plan = make_plan(work / "out")
    for name, make in makers.items():
        if not (path := work / f"{name}.nii.gz").exists():
            make().save(path)
        segment(plan, Scan(name), [path])
    return plan, {name: name_files(plan, Scan(name)) for name in makers}


def measured(name, own, bridge, surface, files):
    tissues = Tissues.load(own)
    t1w = Volume.load(own["preproc"]).onto(tissues.gm, order=0)
    warps = Warp(own["inverse"], bridge["to_atlas"]), Warp(bridge["from_atlas"], own["forward"])
    seconds, found = cpu_seconds(
        lambda: measure(t1w, tissues, *warps, surface, files, sloppy=False, seed=0)
    )
    print(f"{name}: {seconds:.1f} s; Euler number {found.morphometry.euler_number:.0f}")
    return found


def report_agreement(person, found, surface):
    names, ours = zip(*found.morphometry.regions.items(), strict=True)
    theirs = np.array(list(map(freesurfer_regions(person).get, names)))[:, 2]
    thick = np.array(fsaverage5("thick"))
    usual = [thick[surface.regions5 == name].mean() for name in names]
    own = [v - np.polyval(np.polyfit(usual, v, 1), usual) for v in (ours, theirs)]
    aseg = freesurfer(person, "aseg").onto(found.subcortical, order=0).data
    pairs = [(found.subcortical.data == n, aseg == code) for n, code in enumerate(ASEG, start=1)]
    overlaps = np.reshape([dice(*pair) for pair in pairs], (2, -1)).mean(axis=0)
    ratios = np.reshape([a.sum() / b.sum() for a, b in pairs], (2, -1)).mean(axis=0)
    print(
        f"{person}: r {np.corrcoef(ours, theirs)[0, 1]:.2f}, partial r "
        f"{np.corrcoef(own)[0, 1]:.2f}; offset {np.mean(ours - theirs):+.2f} mm, mean absolute "
        f"{abs(ours - theirs).mean():.2f}; mean Dice {overlaps.mean():.3f}"
    )
    for name, overlap, ratio in zip(STRUCTURES, overlaps, ratios, strict=True):
        print(f"  {name}: Dice {overlap:.2f}, volume ratio {ratio:.2f}")


def report_changes(first, again, planted):
    moved = np.array([abs(again.regions[name] - mm) for name, mm in first.regions.items()])
    volumes = [abs(again.volumes[name] / mm3 - 1) for name, mm3 in first.volumes.items()]
    print(
        f"Second scan: regions differ by {moved.mean():.3f} mm (at most {moved.max():.3f}), "
        f"vertices by {np.nanmean(abs(again.vertices - first.vertices)):.3f} mm, "
        f"volumes by {np.mean(volumes):.1%}"
    )
    change = {name: planted.regions[name] - mm for name, mm in first.regions.items()}
    for _, name in (FROM_INSIDE, FROM_OUTSIDE):
        print(f"Thinned by {THINNING_MM} mm, {name} changes by {change.pop(name):+.3f} mm")
    worst = max(change, key=lambda name: abs(change[name]))
    print(
        f"Elsewhere: {np.abs(list(change.values())).mean():.3f} mm on average, and at most "
        f"{change[worst]:+.3f} ({worst})"
    )


def main(work):
    work.mkdir(parents=True, exist_ok=True)
    plan, people = segmented(work)
    files = locate({}, RESOURCES + SURFACE_RESOURCES)
    surface = Fsaverage4.load(files)
    bridge = make_bridge(plan, files["atlas-template"], dry_run=False)
    found = {name: measured(name, own, bridge, surface, files) for name, own in people.items()}
    print(f"Peak of all steps: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GB")
    for person in FREESURFER_PAIR:
        report_agreement(person, found[person], surface)
    report_changes(*(found[f"sub-{name}"].morphometry for name in ("0001", "again", "thinned")))


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
