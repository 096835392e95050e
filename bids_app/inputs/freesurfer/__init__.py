"""What FreeSurfer 6, 7 and 8 wrote, read without FreeSurfer."""

from bids_app.inputs.freesurfer.folders import find_subjects, is_longitudinal, visit_doubt
from bids_app.inputs.freesurfer.group import read_group
from bids_app.inputs.freesurfer.subject import read_subject, subject_files

__all__ = [
    "find_subjects",
    "is_longitudinal",
    "read_group",
    "read_subject",
    "subject_files",
    "visit_doubt",
]
