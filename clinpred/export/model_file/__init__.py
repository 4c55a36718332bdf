"""The model file: one JSON document, checked against a schema and never executed."""

from clinpred.export.model_file.storage import load_equation, save_model

__all__ = ["load_equation", "save_model"]
