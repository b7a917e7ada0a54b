"""Search over tool definitions: BM25, optionally fused with embeddings."""
