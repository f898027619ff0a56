// An .npz file is a zip archive of NAME.npy files.
#include "io/npy.h"

#include <stdio.h>
#include <stdlib.h>
#include <zip.h>

static bool add_array(zip_t *archive, const char *name, const io_array *array, io_error *error) {
  io_bytes bytes;
  if (!io_npy_encode(array, &bytes, error)) return false;
  zip_source_t *source = zip_source_buffer(archive, bytes.data, bytes.size, true);
  if (!source) free(bytes.data);
  char *entry = NULL;
  if (!source || asprintf(&entry, "%s.npy", name) < 0) {
    zip_source_free(source);
    return IO_FAIL(error, "out of memory");
  }
  zip_int64_t index = zip_file_add(archive, entry, source, ZIP_FL_ENC_GUESS | ZIP_FL_OVERWRITE);
  free(entry);
  if (index < 0) zip_source_free(source);
  if (index < 0 || zip_set_file_compression(archive, (zip_uint64_t)index, ZIP_CM_STORE, 0) < 0)
    return IO_FAIL(error, "cannot store \"%s\": %s", name, zip_strerror(archive));
  return true;
}

static bool read_back(zip_source_t *memory, io_bytes *out_bytes, io_error *error) {
  zip_stat_t facts;
  if (zip_source_stat(memory, &facts) < 0 || zip_source_open(memory) < 0)
    return IO_FAIL(error, "%s", zip_error_strerror(zip_source_error(memory)));
  uint8_t *data = malloc(facts.size ? facts.size : 1);
  bool ok = data && zip_source_read(memory, data, facts.size) == (zip_int64_t)facts.size;
  zip_source_close(memory);
  if (!ok) {
    free(data);
    return IO_FAIL(error, "out of memory");
  }
  *out_bytes = (io_bytes){data, facts.size};
  return true;
}

bool io_npz_encode(const char *const *names, const io_array *arrays, int count, io_bytes *out_bytes,
                   io_error *error) {
  zip_source_t *memory = zip_source_buffer_create(NULL, 0, false, NULL);
  zip_t *archive = memory ? zip_open_from_source(memory, ZIP_TRUNCATE, NULL) : NULL;
  if (!archive) {
    zip_source_free(memory);
    return IO_FAIL(error, "out of memory");
  }
  zip_source_keep(memory); // closing the archive would free it
  bool ok = true;
  for (int i = 0; ok && i < count; i++) ok = add_array(archive, names[i], &arrays[i], error);
  ok = ok && (zip_close(archive) == 0 || IO_FAIL(error, "%s", zip_strerror(archive)));
  if (!ok) zip_discard(archive);
  ok = ok && read_back(memory, out_bytes, error);
  zip_source_free(memory);
  return ok;
}
