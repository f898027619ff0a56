// The writing half of io/file.h, which needs the runtime alone.
#include "io/file.h"

#include "compiler/base/draft.h"

bool io_file_write(const char *path, bool is_named, io_bytes bytes, io_error *error) {
  hd_draft draft;
  const char *reason = hd_draft_open(&draft, path, is_named ? HD_PATH_IS_NAMED : HD_PATH_IS_DERIVED);
  if (!reason) reason = hd_draft_add(&draft, bytes.data, bytes.size);
  if (!reason) reason = hd_draft_finish(&draft, false);
  if (!reason) reason = hd_draft_publish(&draft);
  hd_draft_discard(&draft);
  return !reason || IO_FAIL(error, "%s", reason);
}
