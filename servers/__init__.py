"""Real catalogs and stores on loopback, for tests. `servers/serve install` fetches them."""
