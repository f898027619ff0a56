// What the names in a schedule file mean: file scope, imports, functions, and what version 1 still sees.
#include <string.h>

#include "compiler/base/builtin.h"
#include "compiler/base/text.h"
#include "compiler/driver/targets.h"
#include "compiler/lang/schedule_names.h"
#include "tests/support/networks.h"

static const char *loops_with(hd_context *cx, const char *target_name, const char *schedule) {
  hd_target target;
  hd_check(cx, hd_target_parse(target_name, &(hd_target){.api = HD_OPENCL}, &target));
  test_network network = {.layers = {{"conv", "f32[1, 16, 24, 24]; const f32[16, 16, 3, 3]", NULL, false},
                                     {"max_pool", "^", "window = [2, 2], stride = 2", false},
                                     {"softmax", "^", "axis = 3", false}},
                          .schedule = schedule};
  return network_loops(cx, &target, &network);
}

static void lower_on_cpu(hd_context *cx, void *schedule) {
  loops_with(cx, "cpu", schedule);
}

CONTEXT_TEST(a_users_definitions_change_no_built_in_rule) {
  hd_text names = {.cx = cx}, defines = {.cx = cx}, functions = {.cx = cx};
  for (const hd_source *source = hd_builtin_schedules; source->path; source++) {
    const hd_schedule_file *file = hd_schedule_file_parse(cx, source);
    HD_EACH (each, file->definitions) {
      const char *name = hd_format(cx, " %s ", (*each)->name);
      if (strstr(hd_text_string(&names), name)) continue;
      hd_text_add(&names, "%s", name);
      hd_text_line(&defines, "define%s{ require false }", name);
      hd_text_line(&functions, "function%s() = 1 / 0", name);
    }
  }
  assert_non_null(strstr(hd_text_string(&names), " spread "));
  const char *schedules[] = {hd_text_string(&defines), hd_format(cx, "version 2\n%s", defines.chars),
                             hd_format(cx, "version 2\n%s", functions.chars)};
  static const char *const targets[] = {"cpu", "cuda:sm_90"};
  for (int t = 0; t < HD_COUNT(targets); t++) {
    const char *plain = loops_with(cx, targets[t], NULL);
    for (int i = 0; i < HD_COUNT(schedules); i++)
      assert_string_equal(loops_with(cx, targets[t], schedules[i]), plain);
  }
}

// Each of these schedules should split the convolution's rows by 11.
CONTEXT_TEST(functions_give_values_in_rules_and_conditions) {
#define SPLIT(factor) "{ y.split(p[1], outer, mine, " factor ").reorder(mine, outer) }\n"
  static const char *const schedules[] = {
      "function f(A, B = 2) = A / B\nschedule conv on cpu when f(C) == 8 " SPLIT("f(B = 3, A = 33)"),
      "function f() {\n let HALF = P[1] / 2\n return HALF\n}\nschedule conv on cpu " SPLIT("f()"),
      "let HALF = P[1] / 2\nschedule conv on cpu " SPLIT("HALF"),
      "schedule dense or conv on cpu " SPLIT("11"),
      "define d() " SPLIT(
          "11") "schedule conv > p: average_pool or max_pool on cpu when p_C == 16 { use d() on conv }",
      "let K = 11\nschedule conv on cpu " SPLIT("K"),
      "let A = 5\ndefine d(A) " SPLIT("A") "schedule conv on cpu { use d(11) }",
      "let half = 11\ndefine d(A) " SPLIT("A") "schedule conv on cpu { use d(half) }",
      "function min(A) = A + 1\nschedule conv on cpu " SPLIT("min(10)"),
      "schedule conv on cpu " SPLIT("[7, 11, 5, 3][argmin([4, 2, 2, 9])] * argmax([0.5, 1.5, 1.5])"),
      "let HALF = P[1] / 2\nfunction plus(A) = K + A\ndefine d(A) " SPLIT(
          "A") "schedule c: conv > max_pool on cpu when c_plus(1) == 17 {\n use d(c_HALF) on c\n}",
  };
  for (int i = 0; i < HD_COUNT(schedules); i++) {
    const char *text = hd_format(cx, "version 2\n%s", schedules[i]);
    const char *printed = hd_schedule_file_print(cx, hd_schedule_file_parse(cx, &(hd_source){"s", text}));
    if (!strstr(loops_with(cx, "cpu", text), "for mine in 0..11") ||
        !strstr(loops_with(cx, "cpu", printed), "for mine in 0..11"))
      fail_msg("the rows are not split by 11 under\n%s", text);
  }
}

CONTEXT_TEST(mistakes_in_names_are_located) {
  (void)cx;
  static const char *const mistakes[][2] = {
      {"version 2\nschedule conv on cpu { use spread(y, 1) }", "2:24: this file has no 'define spread'"},
      {"version 2\nfrom \"nowhere\" import a", "2:23: nowhere.sched is neither among the schedules"},
      {"version 2\nfrom \"cpu/generic\" import a", "2:27: schedules/cpu/generic.sched does not define 'a'"},
      {"version 2\ndefine a {}\nlet a = 1", "3:1: 'a' is already defined, at test.sched:2"},
      {"version 2\nfrom \"cpu/generic\" import spread as a\ndefine a {}", "'a' is already defined"},
      {"function f() = 1", "1:1: 'function' can stand here only in a file that starts with 'version 2'"},
      {"version 2\nschedule a or b or c > a or b or c > a or b or c > a or b or c on cpu {}",
       "over 64 rules"},
      {"version 2\nschedule conv on cpu when fits and true {}",
       "2:27: 'fits' can only end a rule's condition"},
      {"version 3", "this file has version 3, and this Heddle reads versions 1 to 2"},
      {"version 2\nfunction f() { let A = 1 }", "expected 'let' or 'return'"},
      {"version 2\nfunction f() = f()\nschedule conv on cpu when f() {}", "nests too deeply"},
      {"version 2\nfunction f(A) = A\nschedule conv on cpu when f() {}", "3:27: f needs a value for A"},
      {"version 2\nfunction f() = A\nschedule conv on cpu {\nlet A = 1\nrequire f()\n}", "2:16: 'A' is not"},
      {"version 2\nschedule conv on cpu when argmin([]) {}", "argmin takes a list of at least one number"},
  };
  for (int i = 0; i < HD_COUNT(mistakes); i++)
    expect_raise(lower_on_cpu, (void *)mistakes[i][0], mistakes[i][1]);
}

static const char *file_of_first_use(hd_context *cx, const hd_source *files, int count) {
  hd_schedule_file *last = hd_schedule_files_load(cx, files, count, (const char *[]){NULL}).items[count - 1];
  return last->rules.items[0]->commands.items[0]->definition->where.source->path;
}

CONTEXT_TEST(a_use_finds_its_own_file_then_what_that_imports) {
  hd_source files[] = {{"mine/cpu/generic.sched", "version 2\ndefine spread() {}"},
                       {"old.sched", "define spread() {}"},
                       {"last.sched", NULL}};
  static const char *const cases[][2] = {
      {"version 2\ndefine spread() {}\n", "last.sched"},
      {"version 2\nfrom \"cpu/generic\" import spread\n", "mine/cpu/generic.sched"},
      {"version 2\nfrom \"old\" import spread\n", "old.sched"},
      {"version 2\nfrom \"pool\" import window as spread\n", "schedules/pool.sched"},
      {"version 1\n", "old.sched"}, // files of version 1 share their definitions
  };
  for (int i = 0; i < HD_COUNT(cases); i++) {
    files[2].text = hd_format(cx, "%sschedule conv on cpu { use spread() }", cases[i][0]);
    assert_string_equal(file_of_first_use(cx, files, 3), cases[i][1]);
  }
  assert_string_equal(file_of_first_use(cx, &files[2], 1), "schedules/cpu/generic.sched");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_users_definitions_change_no_built_in_rule),
      cmocka_unit_test(functions_give_values_in_rules_and_conditions),
      cmocka_unit_test(mistakes_in_names_are_located),
      cmocka_unit_test(a_use_finds_its_own_file_then_what_that_imports),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
