"""Entity vectors and nearest-neighbour indexes for other tools."""
