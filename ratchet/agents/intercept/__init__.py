"""`agent.intercept`: an unchanged agent, whose model calls go through a proxy on loopback."""
