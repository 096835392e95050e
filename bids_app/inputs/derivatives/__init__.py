"""Other tools' outputs, which are told by their content and are never written to."""

from bids_app.inputs.derivatives.recognition import Sources, recognise, require_apart, survey

__all__ = ["Sources", "recognise", "require_apart", "survey"]
