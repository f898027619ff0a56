#include "runtime/cudnn_call.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PREFIX "cudnn "
enum { VERSION = 1 };

static const char *const kind_names[HD_CALL_KIND_COUNT] = {
    "conv",    "max_pool", "average_pool", "padded_average_pool", "relu",
    "sigmoid", "tanh",     "softmax",      "log_softmax"};

static const struct {
  const char *key;
  size_t offset;
  bool is_list;
} fields[] = {
#define FIELD(name, is_list)                                                                                 \
  { " " #name "=", offsetof(hd_cudnn_call, name), is_list }
    FIELD(channels_last, false),
    FIELD(tf32, false),
    FIELD(groups, false),
    FIELD(workspace_kib, false),
    FIELD(x, true),
    FIELD(y, true),
    FIELD(w, true),
    FIELD(window, true),
    FIELD(pad, true),
    FIELD(stride, true),
    FIELD(dilation, true),
};

enum { FIELD_COUNT = sizeof fields / sizeof *fields };

static size_t print_head(hd_cudnn_text *out, hd_cudnn_kind kind, hd_dtype type) {
  return (size_t)snprintf(out->text, sizeof out->text, PREFIX "%d %s %s", VERSION, kind_names[kind],
                          hd_dtype_name(type));
}

hd_cudnn_text hd_cudnn_call_print(const hd_cudnn_call *call) {
  hd_cudnn_text out;
  size_t used = print_head(&out, call->kind, call->type);
  for (int at = 0; at < FIELD_COUNT; at++) {
    const void *field = (const char *)call + fields[at].offset;
    hd_cudnn_list list =
        fields[at].is_list ? *(const hd_cudnn_list *)field : (hd_cudnn_list){1, {*(const int *)field}};
    for (int item = 0; item < list.count; item++)
      used += (size_t)snprintf(out.text + used, sizeof out.text - used, "%s%d", item ? "," : fields[at].key,
                               list.items[item]);
  }
  return out;
}

// An absent field is empty.
static hd_cudnn_list parse_list(const char *text, const char *key) {
  hd_cudnn_list list = {0};
  char *rest = strstr(text, key);
  if (!rest) return list;
  rest += strlen(key) - 1;
  do {
    long value = strtol(rest + 1, &rest, 10);
    list.items[list.count++] = value >= 0 && value <= INT_MAX ? (int)value : 0;
  } while (*rest == ',' && list.count < HD_CUDNN_MAX_RANK);
  return list;
}

// Text is right if it is what the call that was read from it prints as.
hd_status hd_cudnn_call_parse(const char *text, hd_cudnn_call *out_call) {
  for (int at = 0; at < FIELD_COUNT; at++) {
    void *field = (char *)out_call + fields[at].offset;
    hd_cudnn_list list = parse_list(text, fields[at].key);
    if (fields[at].is_list)
      *(hd_cudnn_list *)field = list;
    else
      *(int *)field = list.items[0];
  }
  for (out_call->kind = 0; out_call->x.count >= 4 && out_call->kind < HD_CALL_KIND_COUNT; out_call->kind++)
    for (out_call->type = HD_F32; out_call->type <= HD_F64; out_call->type++)
      if (strcmp(hd_cudnn_call_print(out_call).text, text) == 0) return NULL;
  return hd_status_make(HD_INVALID, "the plan is damaged, or of another version: it has the call '%.200s'",
                        text);
}

bool hd_is_cudnn_call(const hd_plan_module *module) {
  return module->size > strlen(PREFIX) && memcmp(module->code, PREFIX, strlen(PREFIX)) == 0;
}

int hd_cudnn_argument_count(const hd_cudnn_call *call) {
  return call->kind == HD_CALL_CONV ? HD_CALL_ARGUMENT_COUNT : HD_CALL_W;
}

uint64_t hd_cudnn_argument_bytes(const hd_cudnn_call *call, int argument) {
  if (argument == HD_CALL_WORKSPACE) return (uint64_t)call->workspace_kib << 10;
  const hd_cudnn_list *extents = argument == HD_CALL_X   ? &call->x
                                 : argument == HD_CALL_Y ? &call->y
                                                         : &call->w;
  uint64_t bytes = hd_dtype_size(call->type);
  for (int axis = 0; axis < extents->count; axis++) bytes *= (uint64_t)extents->items[axis];
  return bytes;
}
