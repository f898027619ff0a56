#include "compiler/driver/digest.h"

#include "compiler/base/parallel.h"
#include "runtime/system.h"

#include <stdatomic.h>
#include <string.h>
#include <xxhash.h>

#ifdef __x86_64__
// Where the library was built with it, this picks the widest vectors that the processor has.
XXH128_hash_t XXH3_128bits_dispatch(const void *bytes, size_t size) __attribute__((weak));
#endif

hd_digest hd_digest_of(const void *bytes, size_t size) {
#ifdef __x86_64__
  XXH128_hash_t hash = XXH3_128bits_dispatch ? XXH3_128bits_dispatch(bytes, size) : XXH3_128bits(bytes, size);
#else
  XXH128_hash_t hash = XXH3_128bits(bytes, size);
#endif
  return (hd_digest){hash.low64, hash.high64};
}

void hd_digest_add(hd_digest *digest, const void *bytes, size_t size) {
  hd_digest pair[2] = {*digest, hd_digest_of(bytes, size)};
  *digest = hd_digest_of(pair, sizeof pair);
}

void hd_digest_add_text(hd_digest *digest, const char *text) {
  hd_digest_add(digest, text, strlen(text));
}

bool hd_digest_equal(hd_digest a, hd_digest b) {
  return a.low == b.low && a.high == b.high;
}

// ---- Large inputs ----

enum {
  PIECE_BYTES = 2 << 20, // a huge page, so that no two threads wait for the same one to be zeroed
  STEP_BYTES = 64 << 10, // hashed while reading has left it in the processor's cache
};

typedef struct {
  int file;    // -1 if `bytes` is filled already
  char *bytes; // NULL if they are not kept
  size_t size;
  _Atomic uint64_t low, high;
} pieces;

// A piece's digest includes its place, so the digests can be summed in any order.
static hd_status digest_piece(void *state, int64_t piece) {
  pieces *whole = state;
  _Alignas(64) char scratch[STEP_BYTES];
  hd_digest digest = {(uint64_t)piece, 0};
  size_t begin = (size_t)piece * PIECE_BYTES;
  for (size_t at = begin; at < begin + PIECE_BYTES && at < whole->size; at += STEP_BYTES) {
    size_t size = whole->size - at < STEP_BYTES ? whole->size - at : STEP_BYTES;
    char *bytes = whole->bytes ? whole->bytes + at : scratch;
    if (whole->file >= 0) HD_TRY(hd_read_at(whole->file, bytes, size, at));
    hd_digest_add(&digest, bytes, size);
  }
  whole->low += digest.low;
  whole->high += digest.high;
  return NULL;
}

hd_status hd_digest_file(int file, size_t size, void *out_bytes, hd_digest *out_digest) {
  pieces whole = {.file = file, .bytes = out_bytes, .size = size};
  hd_status status = hd_parallel_for((int64_t)((size + PIECE_BYTES - 1) / PIECE_BYTES), digest_piece, &whole);
  *out_digest = (hd_digest){whole.low, whole.high};
  return status;
}

hd_digest hd_digest_in_pieces(const void *bytes, size_t size) {
  hd_digest digest;
  hd_status_free(hd_digest_file(-1, size, (void *)bytes, &digest)); // if cancelled, it matches nothing
  return digest;
}
