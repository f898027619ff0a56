// The cache folder: checksummed entries by kind and key. docs/cache.md describes it.
//
// Nothing here fails because of the folder. An entry that is absent, damaged or not to be trusted is a miss,
// and one that cannot be written is dropped. Every function takes NULL as a cache that holds nothing, and
// reads and writes may come from several threads at once.
#ifndef HEDDLE_DRIVER_CACHE_H
#define HEDDLE_DRIVER_CACHE_H

#include "compiler/driver/digest.h"

typedef struct hd_cache hd_cache;

typedef enum {
  HD_ENTRY_KERNEL,
  HD_ENTRY_PLAN,
  HD_ENTRY_CONSTANT, // one packing of one weight
  HD_ENTRY_MODEL,    // what is known of a model file
  HD_ENTRY_NOTE,     // any other small fact
} hd_entry_kind;

// `dir` is as hd_model_options.cache_dir. Gives NULL where there is no home folder to put a cache in.
// The folder is made at the first write.
hd_status hd_cache_open(const char *dir, hd_cache **out_cache);
// Trims, then frees.
void hd_cache_close(hd_cache *cache);

// Gives read-only pages, which the caller releases with hd_pages_unmap, and marks the entry as used.
bool hd_cache_read_pages(hd_cache *cache, hd_entry_kind kind, hd_digest key, void **out_bytes,
                         size_t *out_size);
// Likewise, but gives a copy to free with free().
bool hd_cache_read(hd_cache *cache, hd_entry_kind kind, hd_digest key, void **out_bytes, size_t *out_size);
// Likewise, for an entry of a known size. A miss may leave anything in `out_bytes`.
bool hd_cache_read_into(hd_cache *cache, hd_entry_kind kind, hd_digest key, void *out_bytes, size_t size);
// Likewise, but maps the entry's whole pages there, read-only. `out_bytes` is a page within hd_pages_map's.
// That is quicker than a copy, but writing over the file in place would change them.
hd_status hd_cache_map_into(hd_cache *cache, hd_entry_kind kind, hd_digest key, void *out_bytes, size_t size,
                            bool *out_is_found);
// Marks an entry as used.
void hd_cache_touch(hd_cache *cache, hd_entry_kind kind, hd_digest key);
// `size` is not 0.
void hd_cache_write(hd_cache *cache, hd_entry_kind kind, hd_digest key, const void *bytes, size_t size);
void hd_cache_remove(hd_cache *cache, hd_entry_kind kind, hd_digest key);

// If anything was written since the last call, deletes the least recently used entries beyond the limit.
void hd_cache_trim(hd_cache *cache);

#endif
