// Reading a zip archive that is in memory.
#ifndef HEDDLE_IMPORT_WEIGHTS_ZIP_H
#define HEDDLE_IMPORT_WEIGHTS_ZIP_H

#include "compiler/base/context.h"

typedef struct hd_zip hd_zip;

bool hd_looks_like_zip(const char *bytes, size_t size);
// It is open as long as the context lives, and so must `bytes` be.
hd_zip *hd_zip_open(hd_context *cx, const char *bytes, size_t size);
int64_t hd_zip_count(const hd_zip *zip);
const char *hd_zip_name(hd_context *cx, const hd_zip *zip, int64_t index);
// The entry of this name, in whatever folder, or -1.
int64_t hd_zip_find(const hd_zip *zip, const char *name);
// Unpacked, checked and followed by a NUL.
const char *hd_zip_read(hd_context *cx, hd_zip *zip, int64_t index, size_t *out_size);

#endif
