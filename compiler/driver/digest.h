// 128-bit XXH3 digests, for cache keys and checksums.
#ifndef HEDDLE_DRIVER_DIGEST_H
#define HEDDLE_DRIVER_DIGEST_H

#include "runtime/status.h"

// All zero is the digest of nothing.
typedef struct {
  uint64_t low, high;
} hd_digest;

// The result depends on the order of the parts, and on where each ends.
void hd_digest_add(hd_digest *digest, const void *bytes, size_t size);
void hd_digest_add_text(hd_digest *digest, const char *text);
// For a value with no padding.
#define HD_DIGEST_ADD(digest, value) hd_digest_add(digest, &(value), sizeof(value))

hd_digest hd_digest_of(const void *bytes, size_t size);
bool hd_digest_equal(hd_digest a, hd_digest b);

// For what may be large: this digest is made of pieces, on all cores, and differs from hd_digest_of.
hd_digest hd_digest_in_pieces(const void *bytes, size_t size);
// The same, of a file's first `size` bytes. They are read once, and kept in `out_bytes` unless that is NULL.
hd_status hd_digest_file(int file, size_t size, void *out_bytes, hd_digest *out_digest);

#endif
