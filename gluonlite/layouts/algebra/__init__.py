"""Linear layouts over GF(2), and the arithmetic of shared addresses and banks. Nothing here knows a named layout."""
