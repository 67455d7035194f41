"""The public functions: pick the model, segment, measure, follow up."""
