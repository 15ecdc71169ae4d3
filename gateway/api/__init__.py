"""One pipeline from a request to its reply, and a subpackage for each dialect that it runs. It knows no HTTP."""
