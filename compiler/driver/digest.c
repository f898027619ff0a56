#include "compiler/driver/digest.h"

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
