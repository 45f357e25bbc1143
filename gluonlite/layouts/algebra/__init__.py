"""Works on linear layouts over GF(2), shared addresses and banks. Nothing here knows a named layout."""
