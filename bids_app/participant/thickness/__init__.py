"""T1-weighted images to cortical thickness and subcortical volumes."""
