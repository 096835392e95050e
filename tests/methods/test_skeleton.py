from collections import Counter
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from bids_app.formats.images import Volume
from bids_app.methods.skeleton import Projection, skeletonise

BOX = [np.array(offset[::-1]) for offset in product((-1, 0, 1), repeat=3)]


def sheet(centre, axis=0, size=31, sd=2.0):
    return 0.05 + 0.7 * np.exp(-0.5 * ((np.indices([size] * 3)[axis] - centre) / sd) ** 2)


def random_fa(seed, shape=(13, 12, 11)):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 1.5)
    return np.clip(0.35 + 0.17 * field / field.std(), 0, 1).astype(np.float32)


def at(array, point):
    return array[tuple(point)] if ((point >= 0) & (point < array.shape)).all() else 0.0


def plain_perpendiculars(f):
    first = {}
    for x in np.argwhere(f):
        box = [at(f, x + d) for d in BOX]
        g = np.average(BOX, axis=0, weights=box)
        bends = [
            (2 * at(f, x) - at(f, x + d) - at(f, x - d)) * float(d @ d) ** -0.7 for d in BOX[14:]
        ]
        if np.linalg.norm(g) > 0.1:
            first[tuple(x)] = np.round(g / np.linalg.norm(g)).astype(int)
        elif max(bends) > 0:
            first[tuple(x)] = BOX[14 + np.argmax(bends)]
    modes = {}
    for x in np.argwhere(f):
        near = [first.get(tuple(x + d), BOX[13]) for d in BOX]
        votes = Counter(tuple(sign * d) for d in near for sign in (1, -1))
        modes[tuple(x)] = max(BOX, key=lambda d: votes[tuple(d)])
    return modes


def plain_sheet_search(x, d, distance):
    for sign in (1, -1):
        last = 0
        for s in range(1, 30):
            if at(distance, x + sign * s * d) < last:
                break
            last = at(distance, x + sign * s * d)
            yield sign * s * d


def plain_tube_search(x, distance):
    for j, i in product(range(-12, 13), repeat=2):
        offset, radius = np.array([i, j, 0]), np.hypot(i, j)
        if radius:
            ray = [np.round(s * offset / radius).astype(int) for s in np.arange(1, radius + 1.1)]
            if (np.diff([at(distance, x + step) for step in ray]) >= 0).all():
                yield offset


def test_skeleton_and_projection_match_a_plain_loop():
    f, person = random_fa(0), random_fa(1)
    across = plain_perpendiculars(f)
    expected = np.zeros(f.shape, bool)
    for x, d in across.items():
        ahead, behind = (max(at(f, x + k * d), at(f, x + 2 * k * d)) for k in (1, -1))
        expected[x] = f[x] > 0.2 and f[x] >= ahead and f[x] > behind
    assert expected.sum() > 50
    np.testing.assert_array_equal(skeletonise(f), expected)

    tubular = np.zeros(f.shape, bool)
    tubular[3:10, 3:9, 5:7] = True
    assert (tubular & expected).sum() > 5
    distance = ndimage.distance_transform_edt(np.pad((f > 0) & ~expected, 1))[1:-1, 1:-1, 1:-1]
    masked, sources = person * (f > 0), []
    for x in np.argwhere(expected):
        offsets = (
            plain_tube_search(x, distance)
            if tubular[tuple(x)]
            else plain_sheet_search(x, across[tuple(x)], distance)
        )
        best = max([0 * x, *offsets], key=lambda o: at(masked, x + o) * np.exp(-(o @ o) / 200))
        sources.append(np.ravel_multi_index(x + best, f.shape))
    np.testing.assert_array_equal(Projection(f, expected, tubular).sources(person), sources)


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("voxel_mm", [1.0, 3.0])
def test_a_sheet_gives_a_plane_and_a_shift_leaves_its_fa_unchanged(axis, voxel_mm):
    sd, shift = (2.0, 2) if voxel_mm == 1 else (1.0, 1)
    template, person = sheet(15, axis, sd=sd), sheet(15 + shift, axis, sd=sd)
    skeleton = skeletonise(template, voxel_mm=voxel_mm)
    interior = np.zeros_like(skeleton)
    interior[2:-2, 2:-2, 2:-2] = True
    np.testing.assert_array_equal(skeleton[interior], (template == template.max())[interior])
    sources = Projection(template, skeleton, voxel_mm=voxel_mm).sources(person)
    np.testing.assert_allclose(person.flat[sources[interior[skeleton]]], 0.75)
    assert person[skeleton & interior].max() < 0.5


def test_the_search_is_weighted_in_millimetres():
    template, person = sheet(15), np.maximum(0.6 * sheet(15), sheet(20))
    skeleton = template == template.max()
    found = [
        np.median(person.flat[Projection(template, skeleton, voxel_mm=mm).sources(person)])
        for mm in (1, 3)
    ]
    np.testing.assert_allclose(found, [0.75, 0.45])


def test_the_search_does_not_take_a_neighbouring_tract():
    template = np.maximum(sheet(11), sheet(19))
    person = np.maximum(0.5 * sheet(11), sheet(19))
    skeleton = template == template.max()
    values = person.flat[Projection(template, skeleton).sources(person)].reshape(2, 31, 31)
    np.testing.assert_allclose(values[0, 2:-2, 2:-2], 0.375)


def test_a_missing_voxel_is_neither_filled_nor_chosen():
    template, person = sheet(15), sheet(17)
    skeleton = template == template.max()
    person[:, :10], person[17] = np.nan, np.nan
    values = person.flat[Projection(template, skeleton).sources(person)]
    np.testing.assert_array_equal(np.isnan(values), np.isnan(person[skeleton]))


def test_uniform_or_faint_fa_has_no_skeleton(rng):
    assert not skeletonise(np.full((12, 12, 12), 0.5))[2:-2, 2:-2, 2:-2].any()
    noise = rng.uniform(0.01, 0.19, (12, 12, 12))
    assert not skeletonise(noise).any()
    assert not Projection(noise, skeletonise(noise)).sources(noise).size


@given(st.integers(0, 1000), st.sampled_from([0.5, 1.0, 3.0]))
def test_projection_stays_in_the_brain_and_never_lowers_fa(seed, voxel_mm):
    f, person = random_fa(seed), np.asfortranarray(random_fa(seed + 1))
    skeleton = skeletonise(f, voxel_mm=voxel_mm)
    tubular = f > 0.6 if voxel_mm > 1 else None
    sources = Projection(f, skeleton, tubular, voxel_mm).sources(person)
    assert (f.flat[sources] > 0).all()
    assert (person.flat[sources] >= person[skeleton]).all()


def test_bad_arrays_are_refused():
    f = sheet(15)
    with pytest.raises(ValueError, match="finite 3D"):
        skeletonise(np.where(f > 0.7, np.nan, f))
    with pytest.raises(ValueError, match="share a grid"):
        Projection(f, f[1:] > 0.7)
    with pytest.raises(ValueError, match="but the skeleton is"):
        Projection(f, f > 0.7).sources(f[1:])


def test_fmrib58_gives_the_skeleton_that_fsl_ships(real_data):
    fa, shipped = (
        Volume.load(real_data / f"resources/fsl/FMRIB58_{name}_1mm.nii.gz").data[::-1] / 10_000
        for name in ("FA", "FA-skeleton")
    )
    assert (skeletonise(fa) != (shipped > 0.2)).sum() < 100
