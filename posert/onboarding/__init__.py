"""From meshes or photographs to a model's objects; editing them, and fitting their scores."""
