// The little that the runtime needs of the operating system.
#ifndef HEDDLE_RUNTIME_SYSTEM_H
#define HEDDLE_RUNTIME_SYSTEM_H

#include "runtime/status.h"

static inline uint64_t hd_round_up(uint64_t value, uint64_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

// On a steady clock.
double hd_now_ms(void);

hd_status hd_out_of_memory(void);
hd_status hd_cancelled(void);

enum { HD_HUGE_PAGE_BYTES = 2 << 20 };

// Zeroed, writable pages; huge ones are advised for a large size. `purpose` goes into the error.
hd_status hd_pages_map(uint64_t size, const char *purpose, void **out_pages);
// Makes them longer, with no copy. They may move.
hd_status hd_pages_grow(uint64_t size, uint64_t new_size, const char *purpose, void **pages);
// Tolerates NULL.
void hd_pages_unmap(void *pages, uint64_t size);

// Reads exactly `size` bytes. The error says why not, and leaves naming the file to the caller.
//
// A user's file is never mapped: the pages would change when it is overwritten, and fault when it is cut
// short.
hd_status hd_read_at(int file, void *bytes, size_t size, uint64_t offset);

// NULL when unset or empty.
const char *hd_environment(const char *name);
// Whether all of `text` is a decimal integer in [lo, hi].
bool hd_parse_integer(const char *text, int lo, int hi, int *out_value);

// Copies a caller's options, which may come from an older or a newer header, over zeroed ones.
hd_status hd_read_options(const void *given, void *options, size_t size);

// A function of a loaded library, and where its pointer goes in a table.
typedef struct {
  const char *name;
  size_t offset;
} hd_symbol;

// `library` is as for dlsym. Returns the first name that is missing, or NULL.
const char *hd_symbols_load(void *library, const hd_symbol *symbols, size_t count, void *table);

#endif
