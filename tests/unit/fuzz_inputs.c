// Replays tests/fuzz/inputs. A file whose name starts with "bad-" must be refused, and any other accepted.
#include "tests/fuzz/targets.h"

#include "compiler/driver/files.h"
#include "tests/support/harness.h"

#include <glob.h>
#include <string.h>

static bool replay(hd_context *cx, const fuzz_target *target, const char *path) {
  hd_file_contents input = hd_file_read_path(cx, path, true);
  hd_status status = fuzz_run(target, input.bytes, input.size);
  bool is_bad = strncmp(strrchr(path, '/'), "/bad-", strlen("/bad-")) == 0;
  bool is_right = is_bad ? status && hd_status_code(status) != HD_INTERNAL : !status;
  if (!is_right) print_message("%s: %s\n", path, status ? hd_status_message(status) : "it was accepted");
  hd_status_free(status);
  return is_right;
}

CONTEXT_TEST(each_input_is_accepted_or_refused_as_its_name_says) {
  int faults = 0;
  for (const fuzz_target *target = fuzz_targets; target->name; target++) {
    glob_t found;
    assert_int_equal(
        glob(hd_format(cx, HD_SOURCE_DIR "/tests/fuzz/inputs/%s/*", target->name), 0, NULL, &found), 0);
    for (size_t at = 0; at < found.gl_pathc; at++) faults += !replay(cx, target, found.gl_pathv[at]);
    globfree(&found);
  }
  assert_int_equal(faults, 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(each_input_is_accepted_or_refused_as_its_name_says)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
