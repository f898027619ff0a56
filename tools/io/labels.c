#include "io/labels.h"

#include "io/file.h"

#include <iconv.h>
#include <stdlib.h>
#include <string.h>

static bool convert_utf16(io_bytes *bytes, io_error *error) {
  size_t from_size = bytes->size, room = 2 * from_size;
  char *text = calloc(room + 1, 1), *from = (char *)bytes->data, *to = text;
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  bool opened = (intptr_t)converter != -1;
  bool ok = text && opened && iconv(converter, &from, &from_size, &to, &room) != (size_t)-1;
  if (opened) iconv_close(converter);
  free(bytes->data);
  *bytes = (io_bytes){(uint8_t *)text, ok ? (size_t)(to - text) : 0};
  return ok || IO_FAIL(error, "its UTF-16 text is damaged");
}

static char *trim(char *text) {
  text += strspn(text, " \t");
  size_t length = strlen(text);
  while (length && strchr(" \t", text[length - 1])) text[--length] = 0;
  return text;
}

bool io_labels_read(const char *path, io_labels *out_labels, io_error *error) {
  *out_labels = (io_labels){0};
  io_bytes bytes;
  if (!io_file_read(path, &bytes, error)) return false;
  const char *start = (char *)bytes.data;
  bool utf16 = strncmp(start, "\xff\xfe", 2) == 0 || strncmp(start, "\xfe\xff", 2) == 0;
  bool ok = !utf16 || convert_utf16(&bytes, error);
  char *text = out_labels->text = (char *)bytes.data;
  if (!ok) return false;
  if (memchr(text, 0, bytes.size)) return IO_FAIL(error, "it is not UTF-8 text");
  if (strncmp(text, "\xef\xbb\xbf", 3) == 0) text += 3;

  out_labels->names = calloc(bytes.size / 2 + 1, sizeof(char *));
  if (!out_labels->names) return IO_FAIL(error, "out of memory");
  while (text) {
    char *name = trim(strsep(&text, "\r\n"));
    if (*name) out_labels->names[out_labels->count++] = name;
  }
  return out_labels->count || IO_FAIL(error, "it has no labels");
}

void io_labels_free(io_labels *labels) {
  free(labels->names);
  free(labels->text);
  *labels = (io_labels){0};
}
