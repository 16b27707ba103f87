"""When a NEG name is active, replaced or being released, and how a release is carried out."""
