#include "runtime/system.h"

#include "runtime/host.h"

#include <ctype.h>
#include <dlfcn.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

const char *hd_version(void) {
  return HD_VERSION;
}

double hd_now_ms(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec * 1e3 + (double)now.tv_nsec * 1e-6;
}

hd_status hd_out_of_memory(void) {
  return hd_status_make(HD_OUT_OF_MEMORY, "out of host memory");
}

hd_status hd_cancelled(void) {
  return hd_status_make(HD_CANCELLED, "it was cancelled");
}

static hd_status no_pages(uint64_t size, const char *purpose) {
  return hd_status_make(HD_OUT_OF_MEMORY, "out of host memory: %" PRIu64 " bytes were needed for %s", size,
                        purpose);
}

hd_status hd_pages_map(uint64_t size, const char *purpose, void **out_pages) {
  HD_TRY(hd_host_check_memory(size, purpose));
  // A huge page starts at a multiple of its size, so map more than is needed and trim both ends.
  size_t slack = size >= HD_HUGE_PAGE_BYTES ? HD_HUGE_PAGE_BYTES : 0;
  size_t length = hd_round_up(size ? size : 1, (uint64_t)sysconf(_SC_PAGESIZE));
  char *pages = size > SIZE_MAX / 2
                    ? MAP_FAILED
                    : mmap(NULL, length + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) return no_pages(size, purpose);
  if (slack) {
    size_t head = hd_round_up((uintptr_t)pages, slack) - (uintptr_t)pages;
    if (head) munmap(pages, head);
    pages += head;
    munmap(pages + length, slack - head);
    madvise(pages, length, MADV_HUGEPAGE);
  }
  *out_pages = pages;
  return NULL;
}

hd_status hd_pages_grow(uint64_t size, uint64_t new_size, const char *purpose, void **pages) {
  HD_TRY(hd_host_check_memory(new_size - size, purpose));
  void *moved = mremap(*pages, size, new_size, MREMAP_MAYMOVE);
  if (moved == MAP_FAILED) return no_pages(new_size, purpose);
  *pages = moved;
  return NULL;
}

void hd_pages_unmap(void *pages, uint64_t size) {
  if (pages) munmap(pages, size ? size : 1);
}

hd_status hd_read_at(int file, void *bytes, size_t size, uint64_t offset) {
  for (size_t done = 0; done < size;) {
    ssize_t count = pread(file, (char *)bytes + done, size - done, (off_t)(offset + done));
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0)
      return hd_status_make(HD_IO, "%s", count ? strerror(errno) : "it was cut short meanwhile");
    done += (size_t)count;
  }
  return NULL;
}

const char *hd_environment(const char *name) {
  const char *value = getenv(name);
  return value && *value ? value : NULL;
}

bool hd_parse_integer(const char *text, int lo, int hi, int *out_value) {
  if (!isdigit((unsigned char)text[*text == '-'])) return false;
  char *end;
  long long value = strtoll(text, &end, 10);
  if (*end || value < lo || value > hi) return false;
  *out_value = (int)value;
  return true;
}

hd_status hd_read_options(const void *given, void *options, size_t size) {
  if (!given) return NULL;
  size_t given_size = *(const size_t *)given;
  if (given_size < sizeof given_size || given_size > 4096)
    return hd_status_make(HD_INVALID, "set the options' struct_size to their sizeof");
  for (size_t at = size; at < given_size; at++)
    if (((const char *)given)[at])
      return hd_status_make(HD_UNSUPPORTED, "an option is set that Heddle %s does not have", hd_version());
  memcpy(options, given, given_size < size ? given_size : size);
  return NULL;
}

const char *hd_symbols_load(void *library, const hd_symbol *symbols, size_t count, void *table) {
  for (size_t at = 0; at < count; at++) {
    void *address = dlsym(library, symbols[at].name);
    if (!address) return symbols[at].name;
    memcpy((char *)table + symbols[at].offset, &address, sizeof address);
  }
  return NULL;
}
