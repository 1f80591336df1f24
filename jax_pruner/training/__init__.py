"""From labelled trajectories to a feature store, and from that to a head."""
