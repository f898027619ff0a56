#include "compiler/import/weights/zip.h"

#include <string.h>
#include <zip.h>

// What an archive may unpack to: any few bytes, and beyond those far more than real weights shrink by.
enum { FREE_UNPACKING = 1 << 28, MOST_EXPANSION = 100 };

struct hd_zip {
  zip_t *archive;
  uint64_t allowance; // of unpacked bytes; entries that overlap could otherwise fill any memory
};

bool hd_looks_like_zip(const char *bytes, size_t size) {
  return size >= 4 && !memcmp(bytes, "PK\x03\x04", 4);
}

static void discard(void *archive) {
  zip_discard(archive);
}

hd_zip *hd_zip_open(hd_context *cx, const char *bytes, size_t size) {
  zip_source_t *source = zip_source_buffer_create(bytes, size, false, NULL);
  zip_t *archive = source ? zip_open_from_source(source, ZIP_RDONLY, NULL) : NULL;
  if (!archive) {
    zip_source_free(source);
    hd_raise(cx, HD_INVALID, "%s",
             hd_looks_like_zip(bytes, size) ? "the zip archive is truncated or damaged"
                                            : "it is not a zip archive");
  }
  hd_defer(cx, discard, archive);
  uint64_t expanded = (uint64_t)size * MOST_EXPANSION;
  return HD_COPY(cx, hd_zip, (&(hd_zip){archive, expanded > FREE_UNPACKING ? expanded : FREE_UNPACKING}), 1);
}

int64_t hd_zip_count(const hd_zip *zip) {
  return zip_get_num_entries(zip->archive, 0);
}

const char *hd_zip_name(hd_context *cx, const hd_zip *zip, int64_t index) {
  const char *name = zip_get_name(zip->archive, (zip_uint64_t)index, 0);
  if (!name) hd_raise(cx, HD_INVALID, "the zip archive is damaged: %s", zip_strerror(zip->archive));
  return name;
}

int64_t hd_zip_find(const hd_zip *zip, const char *name) {
  int64_t at_top = zip_name_locate(zip->archive, name, 0);
  return at_top >= 0 ? at_top : zip_name_locate(zip->archive, name, ZIP_FL_NODIR);
}

const char *hd_zip_read(hd_context *cx, hd_zip *zip, int64_t index, size_t *out_size) {
  const char *name = hd_zip_name(cx, zip, index);
  zip_stat_t facts;
  if (zip_stat_index(zip->archive, (zip_uint64_t)index, 0, &facts) < 0 || facts.size > zip->allowance)
    hd_raise(cx, HD_INVALID,
             "%s makes the zip archive unpack to more than %d MiB and %d times its size, which is the limit",
             name, FREE_UNPACKING >> 20, MOST_EXPANSION);
  zip->allowance -= facts.size;
  char *bytes = HD_ARRAY(cx, char, facts.size + 1), beyond;
  zip_file_t *entry = zip_fopen_index(zip->archive, (zip_uint64_t)index, 0);
  if (!entry) hd_raise(cx, HD_INVALID, "%s cannot be unpacked: %s", name, zip_strerror(zip->archive));
  // The checksum is compared at the read that meets the end.
  bool is_whole =
      zip_fread(entry, bytes, facts.size) == (zip_int64_t)facts.size && zip_fread(entry, &beyond, 1) == 0;
  zip_fclose(entry);
  if (!is_whole) hd_raise(cx, HD_INVALID, "%s in the zip archive is damaged", name);
  *out_size = facts.size;
  return bytes;
}
