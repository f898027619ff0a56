// An .npz file is a zip archive of NAME.npy files.
#include "io/npy.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zip.h>

// ---- Writing ----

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
    return IO_OUT_OF_MEMORY(error, facts.size);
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

// ---- Reading ----

static bool read_array(zip_t *archive, const zip_stat_t *entry, io_array *out_array, io_error *error) {
  io_bytes bytes = {calloc(entry->size + 1, 1), entry->size};
  if (!bytes.data) return IO_OUT_OF_MEMORY(error, entry->size);
  zip_file_t *file = zip_fopen_index(archive, entry->index, 0);
  bool ok = file || IO_FAIL(error, "%s", zip_strerror(archive));
  // Reading past the end compares the checksum.
  ok = ok && ((zip_fread(file, bytes.data, bytes.size + 1) == (zip_int64_t)bytes.size &&
               zip_fread(file, &(char){0}, 1) == 0) ||
              IO_FAIL(error, "it is damaged"));
  if (file) zip_fclose(file);
  ok = ok && (io_file_format(bytes) == IO_NPY || IO_FAIL(error, "it is not a .npy file"));
  ok = ok && io_npy_decode(bytes, out_array, error);
  free(bytes.data);
  return ok;
}

static bool add_entry(zip_t *archive, zip_uint64_t index, size_t archive_size, uint64_t *unpacked,
                      io_archive *all, io_error *error) {
  zip_stat_t entry;
  if (zip_stat_index(archive, index, 0, &entry) < 0) return IO_FAIL(error, "%s", zip_strerror(archive));
  size_t length = strlen(entry.name);
  if (length && entry.name[length - 1] == '/') return true;
  // Entries may overlap, so it is their sum that counts.
  if (__builtin_add_overflow(*unpacked, entry.size, unpacked)) *unpacked = UINT64_MAX;
  if (!io_check_unpacking(archive_size, *unpacked, error)) return false;
  io_error cause;
  if (!read_array(archive, &entry, &all->arrays[all->count], &cause))
    return IO_FAIL(error, "\"%s\": %s", entry.name, cause.message);
  if (length >= 4 && strcmp(entry.name + length - 4, ".npy") == 0) length -= 4;
  return (all->names[all->count++] = strndup(entry.name, length)) || IO_FAIL(error, "out of memory");
}

bool io_npz_decode(io_bytes bytes, io_archive *out_archive, io_error *error) {
  *out_archive = (io_archive){0};
  zip_source_t *memory = zip_source_buffer_create(bytes.data, bytes.size, false, NULL);
  zip_t *archive = memory ? zip_open_from_source(memory, ZIP_RDONLY, NULL) : NULL;
  if (!archive) {
    zip_source_free(memory);
    return IO_FAIL(error, "%s",
                   io_file_format(bytes) == IO_ZIP ? "it is damaged or cut short"
                                                   : "it is not a .npz file, as numpy.savez writes");
  }
  size_t count = (size_t)zip_get_num_entries(archive, 0);
  out_archive->names = calloc(count + 1, sizeof *out_archive->names);
  out_archive->arrays = calloc(count + 1, sizeof *out_archive->arrays);
  bool ok = (out_archive->names && out_archive->arrays) || IO_FAIL(error, "out of memory");
  uint64_t unpacked = 0;
  for (size_t i = 0; ok && i < count; i++)
    ok = add_entry(archive, i, bytes.size, &unpacked, out_archive, error);
  zip_discard(archive);
  return ok;
}

void io_archive_free(io_archive *archive) {
  for (int i = 0; i < archive->count; i++) {
    free(archive->names[i]);
    free(archive->arrays[i].data);
  }
  free(archive->names);
  free(archive->arrays);
}
