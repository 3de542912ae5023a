"""The gRPC server, and the HTTP server with one module for each API that it implements."""
