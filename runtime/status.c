#include "runtime/status.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

struct hd_error {
  hd_code code;
  const char *message;
};

static struct hd_error out_of_memory = {HD_OUT_OF_MEMORY, "out of host memory"};

static hd_status make(hd_code code, const char *format, va_list arguments) {
  va_list again;
  va_copy(again, arguments);
  int length = vsnprintf(NULL, 0, format, again);
  va_end(again);
  struct hd_error *error = length < 0 ? NULL : malloc(sizeof *error + (size_t)length + 1);
  if (!error) return &out_of_memory;
  char *message = (char *)(error + 1);
  vsnprintf(message, (size_t)length + 1, format, arguments);
  *error = (struct hd_error){code, message};
  return error;
}

hd_status hd_status_make(hd_code code, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  hd_status status = make(code, format, arguments);
  va_end(arguments);
  return status;
}

hd_status hd_status_prefix(hd_status status, const char *format, ...) {
  if (!status) return NULL;
  va_list arguments;
  va_start(arguments, format);
  hd_status context = make(status->code, format, arguments);
  va_end(arguments);
  hd_status joined = hd_status_make(status->code, "%s: %s", context->message, status->message);
  hd_status_free(context);
  hd_status_free(status);
  return joined;
}

hd_code hd_status_code(hd_status status) {
  return status ? status->code : HD_OK;
}

const char *hd_status_message(hd_status status) {
  return status ? status->message : "";
}

void hd_status_free(hd_status status) {
  if (status != &out_of_memory) free(status);
}
