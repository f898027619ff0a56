// Models and weights read the same in a program whose locale writes 0,5 for a half.
#include "tests/support/harness.h"
#include "tests/support/scratch.h"

#include "compiler/import/weights/json.h"
#include "compiler/import/weights/stored.h"
#include "compiler/lang/parser.h"

#include <locale.h>
#include <stdlib.h>
#include <string.h>

// Few machines have such a locale installed, so one is made.
static bool use_decimal_commas(void) {
  static const char characters[] = "<escape_char> /\nCHARMAP\n<U002C> /x2c\n<U002E> /x2e\nEND CHARMAP\n";
  static const char numbers[] =
      "LC_NUMERIC\ndecimal_point \"<U002C>\"\nthousands_sep \"<U002E>\"\ngrouping 3\nEND LC_NUMERIC\n";
  write_file("characters", characters, strlen(characters));
  write_file("numbers", numbers, strlen(numbers));
  // It reports the categories that are left out, and fails if it is absent.
  if (system("localedef -c -f ./characters -i ./numbers ./commas 2>/dev/null") < 0)
    return false; // NOLINT(cert-env33-c)
  setenv("LOCPATH", ".", true);
  return setlocale(LC_NUMERIC, "commas") && *localeconv()->decimal_point == ',';
}

CONTEXT_TEST(numbers_read_the_same_with_decimal_commas) {
  static const char *const texts[] = {"0.5,-1.25e1", "0,5 -1,25e1"};
  for (int at = 0; at < HD_COUNT(texts); at++) {
    hd_stored_tensor numbers = hd_weights_decode(cx, "w.txt", texts[at], strlen(texts[at])).tensors.items[0];
    assert_int_equal(numbers.shape.dims[0], 2);
    assert_memory_equal(numbers.data, ((double[]){0.5, -12.5}), 2 * sizeof(double));
  }
  assert_true(json_number_value(json_array_get(hd_json_parse(cx, "[0.5,1]", 7, "it"), 0)) == 0.5);
  hd_parser parser = hd_parser_open(cx, &(hd_source){"a.net", "0.5"});
  assert_string_equal(
      hd_constant_print(cx, hd_syntax_evaluate(cx, hd_parse_expression(&parser), &(hd_bindings){0})), "0.5");
}

static void in_that_locale(void **state) {
  if (!use_decimal_commas()) skip();
  numbers_read_the_same_with_decimal_commas(state);
  setlocale(LC_NUMERIC, "C");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test_setup_teardown(in_that_locale, enter_scratch, leave_scratch)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
