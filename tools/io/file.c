#include "io/file.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

enum { FIRST_CAPACITY = 1 << 16, LARGEST_READ = 1 << 24, FREE_UNPACKING = 1 << 28, MOST_EXPANSION = 100 };

bool io_check_unpacking(uint64_t packed, uint64_t unpacked, io_error *error) {
  return unpacked <= FREE_UNPACKING || unpacked / MOST_EXPANSION <= packed ||
         IO_FAIL(error,
                 "it unpacks to more than %d MiB and %d times its size, which is the limit; unpack it first",
                 FREE_UNPACKING >> 20, MOST_EXPANSION);
}

static bool read_all(gzFile file, io_bytes *bytes, io_error *error) {
  size_t capacity = 0;
  int count = 0;
  do {
    if (bytes->size == capacity) {
      capacity = capacity ? 2 * capacity : FIRST_CAPACITY;
      uint8_t *grown = realloc(bytes->data, capacity);
      if (!grown) return IO_OUT_OF_MEMORY(error, capacity);
      bytes->data = grown;
    }
    size_t room = capacity - bytes->size;
    count = gzread(file, bytes->data + bytes->size, room < LARGEST_READ ? (unsigned)room : LARGEST_READ);
    if (count > 0) bytes->size += (size_t)count;
    z_off_t packed = gzoffset(file); // negative for a pipe
    if (!gzdirect(file) && !io_check_unpacking(packed > 0 ? (uint64_t)packed : 0, bytes->size, error))
      return false;
  } while (count > 0);
  bytes->data[bytes->size] = 0;

  int code = Z_OK;
  gzerror(file, &code);
  if (code == Z_ERRNO) return IO_FAIL(error, "%s", strerror(errno));
  if (code != Z_OK)
    return IO_FAIL(error, "its gzip data is %s", code == Z_BUF_ERROR ? "truncated" : "damaged");
  return true;
}

bool io_file_read(const char *path, io_bytes *out_bytes, io_error *error) {
  *out_bytes = (io_bytes){0};
  gzFile file = gzopen(path, "rbe"); // zlib passes other formats through
  if (!file) return IO_FAIL(error, "%s", strerror(errno));
  bool ok = read_all(file, out_bytes, error);
  gzclose(file);
  if (!ok) {
    free(out_bytes->data);
    *out_bytes = (io_bytes){0};
  }
  return ok;
}

io_format io_file_format(io_bytes bytes) {
  static const struct {
    const char *start;
    size_t size;
    io_format format;
  } signatures[] = {
      {"\x93NUMPY", 6, IO_NPY},
      {"\x89PNG", 4, IO_PNG},
      {"\xff\xd8\xff", 3, IO_JPEG},
      {"PK\3\4", 4, IO_ZIP},
  };
  for (size_t i = 0; i < sizeof signatures / sizeof *signatures; i++)
    if (bytes.size >= signatures[i].size && memcmp(bytes.data, signatures[i].start, signatures[i].size) == 0)
      return signatures[i].format;
  // Two zero bytes, a type code, and a rank.
  const uint8_t *b = bytes.data;
  return bytes.size >= 4 && !b[0] && !b[1] && b[2] >= 0x08 && b[2] <= 0x0e && b[3] ? IO_IDX : IO_UNKNOWN;
}
