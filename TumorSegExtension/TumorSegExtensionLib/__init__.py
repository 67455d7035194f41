"""Everything that needs Qt: the panel, its background runner and the Segment Editor effect."""
