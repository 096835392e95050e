"""One person's report, built from their records alone."""

from filelock import FileLock

from bids_app.formats.layout import OutputLayout
from bids_app.formats.record import WORKFLOWS, read_records
from bids_app.reports.citations import resolve_citations
from bids_app.reports.page import data_uri, write_page


def write_participant_report(layout: OutputLayout, participant_id: str) -> None:
    layout.private.mkdir(exist_ok=True)
    # Jobs for two visits of one person may finish together; the later must see both records.
    with FileLock(layout.private / f"{participant_id}.report.lock"):
        records = sorted(
            read_records(layout, participant_id),
            key=lambda record: (record.session_id, WORKFLOWS.index(record.workflow)),
        )
        paths = {f["path"]: layout.root / f["path"] for record in records for f in record.figures}
        images = {
            name: data_uri(path.read_bytes(), path.suffix[1:])
            for name, path in paths.items()
            if path.exists()
        }
        methods, references = resolve_citations(s for record in records for s in record.methods)
        write_page(
            layout.participant_report(participant_id),
            "participant.html",
            title=participant_id,
            records=records,
            images=images,
            methods=[methods] if methods else [],
            references=references,
        )
