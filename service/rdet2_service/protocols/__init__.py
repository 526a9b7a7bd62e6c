"""Other servers' protocols, so that their clients work unchanged. Each only translates, to and from `access`."""
