// The built-in ops that have bodies expand to the shapes expected, and can be interpreted.
#include "tests/support/harness.h"
#include "tests/support/op_runner.h"

#include "compiler/base/text.h"

#include <string.h>

typedef struct {
  const char *ops; // with spaces between them
  const char *tensors, *attributes, *shape;
} use;

static const use uses[] = {
    {"conv", "f32[1, 4, 7]; f32[6, 2, 3]", "groups = 2, stride = [2]", "[1, 6, 3]"},
    {"conv_transpose", "f32[1, 2, 3, 3]; f32[2, 4, 2, 2]", "stride = 2", "[1, 4, 6, 6]"},
    {"add_channels", "f32[2, 3]; f32[3]", "", "[2, 3]"},
    {"scale_channels instance_norm", "f32[2, 3, 4]; f32[3]; f32[3]", "", "[2, 3, 4]"},
    {"layer_norm", "f32[2, 3, 4]; f32[3, 4]; f32[3, 4]", "axis = 1", "[2, 3, 4]"},
    {"matmul batch_matmul", "f32[2, 3, 4]; f32[2, 4, 5]", "", "[2, 3, 5]"},
    {"dense", "f32[2, 3, 4]; f32[5, 4]", "transposed = true", "[2, 3, 5]"},
    {"softmax log_softmax cumulative_sum", "f32[2, 3, 4]", "axis = 1", "[2, 3, 4]"},
    {"lrn", "f32[2, 3, 4]", "size = 3", "[2, 3, 4]"},
    {"max_pool average_pool lp_pool", "f32[1, 2, 6, 7]", "window = 3, stride = 2, ceil_mode = true",
     "[1, 2, 3, 3]"},
    {"global_average_pool", "f32[1, 2, 6, 7]", "", "[1, 2, 1, 1]"},
    {"reduce_sum reduce_mean reduce_product reduce_max reduce_min reduce_sum_square reduce_l1 reduce_l2 "
     "reduce_lp "
     "reduce_log_sum reduce_log_sum_exp arg_extreme",
     "f32[2, 3, 4]", "axis = 1, keep = true", "[2, 1, 4]"},
    {"upsample", "f32[2, 3]", "factor = [2, 1]", "[4, 3]"},
    {"resample", "f32[2, 4]; i32[5, 3]; f32[5, 3]", "axis = 1", "[2, 5]"},
    {"reshape expand", "f32[2, 3]", "shape = [1, 2, 3]", "[1, 2, 3]"},
    {"slice", "f32[4, 3]", "shape = [2, 3], start = [3, 0], step = [-2, 1]", "[2, 3]"},
    {"tile", "f32[2, 3]", "repeats = [2, 0]", "[4, 0]"},
    {"concat", "f32[2, 3]; f32[2, 0]", "axis = 1", "[2, 3]"},
    {"pad", "f32[2, 3]", "before = [1, -1], value = 0.1", "[3, 2]"},
    {"pad_with", "f32[2, 3]; f32[]", "after = 1", "[3, 4]"},
    {"pad_edge pad_reflect pad_wrap", "f32[2, 3]", "axis = 1, before = 4, after = 5", "[2, 12]"},
    {"depth_to_space", "f32[1, 8, 2, 3]", "block = 2", "[1, 2, 4, 6]"},
    {"space_to_depth", "f32[1, 2, 4, 6]", "block = 2", "[1, 8, 2, 3]"},
    {"ramp", "f32[]; f32[]", "count = 5", "[5]"},
    {"gather", "f32[2, 4, 3]; i64[5, 1]", "axis = 1", "[2, 5, 1, 3]"},
    {"scatter_elements", "f32[3, 4]; i64[2, 2]; f32[2, 2]", "axis = 1, how = \"add\"", "[3, 4]"},
    {"scatter_rows", "f32[4, 3]; i64[2]; f32[2, 3]", "", "[4, 3]"},
};

static const char *with_type(hd_context *cx, const char *tensors, const char *type) {
  char *text = hd_format(cx, "%s", tensors);
  for (char *at = strstr(text, "f32"); at; at = strstr(at + 1, "f32"))
    for (int i = 0; i < 3; i++) at[i] = type[i];
  return text;
}

static void check_use(hd_context *cx, const hd_library *library, const char *op, const use *u) {
  static const char *const types[] = {"f32", "f16", "f64"};
  for (int i = 0; i < HD_COUNT(types); i++) {
    hd_instance *instance =
        instantiate_text(cx, library, op, with_type(cx, u->tensors, types[i]), u->attributes, NULL);
    const char *found = tensor_to_text(cx, instance->outputs.items[0].func);
    const char *expected = hd_format(cx, "%s%s", strcmp(op, "arg_extreme") == 0 ? "i64" : types[i], u->shape);
    if (strncmp(found, expected, strlen(expected)) != 0) fail_msg("%s gives %s, not %s", op, found, expected);
  }
}

CONTEXT_TEST(ops_expand_in_every_float_type) {
  const hd_library *library = library_with(cx, "");
  for (int i = 0; i < HD_COUNT(uses); i++) {
    for (const char *at = uses[i].ops; *at; at += strspn(at, " ")) {
      int length = (int)strcspn(at, " ");
      check_use(cx, library, hd_format(cx, "%.*s", length, at), &uses[i]);
      at += length;
    }
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(ops_expand_in_every_float_type)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
