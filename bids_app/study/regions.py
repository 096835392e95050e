"""One name for a brain region, however a tool or its version spells it."""

import re

DESIKAN_KILLIANY = tuple(
    f"{side}_{name}"
    for side in ("lh", "rh")
    for name in (
        "bankssts", "caudalanteriorcingulate", "caudalmiddlefrontal", "cuneus", "entorhinal",
        "fusiform", "inferiorparietal", "inferiortemporal", "isthmuscingulate", "lateraloccipital",
        "lateralorbitofrontal", "lingual", "medialorbitofrontal", "middletemporal",
        "parahippocampal", "paracentral", "parsopercularis", "parsorbitalis", "parstriangularis",
        "pericalcarine", "postcentral", "posteriorcingulate", "precentral", "precuneus",
        "rostralanteriorcingulate", "rostralmiddlefrontal", "superiorfrontal", "superiorparietal",
        "superiortemporal", "supramarginal", "frontalpole", "temporalpole", "transversetemporal",
        "insula",
    )
)  # fmt: skip

_ENIGMA = {
    "thal": "thalamus",
    "caud": "caudate",
    "put": "putamen",
    "pal": "pallidum",
    "hippo": "hippocampus",
    "amyg": "amygdala",
    "accumb": "accumbens",
    "latvent": "lateral_ventricle",
}
_SPELLINGS = _ENIGMA | {
    "thalamus_proper": "thalamus",
    "accumbens_area": "accumbens",
    # Some of ENIGMA's templates have lost every "na".
    "entorhil": "entorhinal",
    "supramargil": "supramarginal",
}
_SIDED = re.compile(rf"(?:ctx_)?(lh_|rh_|left_|right_|[lr]_|[lr](?=(?:{'|'.join(_ENIGMA)})$))(.+)")


def region_key(name: str) -> str:
    """Such as ``lh_bankssts`` for its thickness and ``lh_thalamus`` for its volume.

    Any other quantity keeps its suffix, so that an area never passes for a thickness. A name that
    does not start with a side is returned as it is.
    """
    words = re.split(r"[\s_.&-]+", name.strip().casefold())
    sided = _SIDED.fullmatch("_".join(word for word in words if word != "and"))
    if not sided:
        return name
    side, region = f"{sided[1][0]}h", sided[2]
    structure = re.sub(r"_vol(ume)?$", "", region)
    structure = _SPELLINGS.get(structure, structure)
    if structure in _ENIGMA.values():
        return f"{side}_{structure}"
    region = re.sub(r"_surfavg$", "_area", re.sub(r"_thick(ness|avg)$", "", region))
    first, mark, rest = region.partition("_")
    return f"{side}_{first if first in _ENIGMA else _SPELLINGS.get(first, first)}{mark}{rest}"
