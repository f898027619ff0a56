// Schedule files and tuned records of version 1 mean what they did.
#include <string.h>

#include "compiler/base/text.h"
#include "compiler/driver/files.h"
#include "compiler/driver/targets.h"
#include "compiler/lang/schedule_names.h"
#include "tests/support/networks.h"

static hd_schedule_file *loaded(hd_context *cx, const char *text) {
  hd_source *source = HD_COPY(cx, hd_source, (&(hd_source){"old.sched", text}), 1);
  return hd_schedule_files_load(cx, source, 1, (const char *[]){NULL}).items[0];
}

CONTEXT_TEST(every_definition_still_takes_its_arguments) {
  hd_sources sources = {0};
  hd_sources_add(cx, &sources, HD_SOURCE_DIR "/tests/fixtures/version_1_definitions.sched", ".sched");
  const hd_schedule_file *heads = hd_schedule_file_parse(cx, &sources.items[0]);
  const hd_names *names = loaded(cx, "schedule conv on cpu {}")->rules.items[0]->names;
  assert_true(heads->definitions.count > 100);
  HD_EACH (old, heads->definitions) {
    const hd_definition *now = hd_find_define(names, (*old)->name);
    if (!now) fail_msg("%s is unknown", (*old)->name);
    if (strcmp(now->name, "gone") == 0)
      continue; // its users give way, as tests/unit/schedule/outdated.c shows
    hd_syntaxes first = now->parameters;
    if (first.count > (*old)->parameters.count) first.count = (*old)->parameters.count;
    assert_string_equal(hd_syntaxes_print(cx, first), hd_syntaxes_print(cx, (*old)->parameters));
    for (int i = first.count; i < now->parameters.count; i++)
      assert_int_equal(now->parameters.items[i]->kind, HD_SYNTAX_KEYWORD);
  }
}

static const char *first_layer(hd_context *cx, const char *schedule) {
  hd_target target;
  hd_check(cx, hd_target_parse("cuda:sm_90", &(hd_target){.api = HD_OPENCL}, &target));
  test_network network = {
      .layers = {{"conv", "f16[1, 3, 64, 64]; const f16[16, 3, 5, 5]", "stride = 2", false},
                 {"max_pool", "^", "window = [2, 2], stride = 2", false}},
      .schedule = schedule};
  return network_loops(cx, &target, &network);
}

CONTEXT_TEST(conv_still_has_its_sizes) {
  const char *sizes =
      "sm == 90 and is_hopper and @UNIT == 8 and @PAIR == 2 and all(@RUNS == [5, 3, 1]) and "
      "all(@GROWS == [1, 0]) and all(@TAPS == [5, 8]) and @WIDTH == 4 and all(@STEP == 2) and @has_patches";
  hd_text alone = {.cx = cx}, in_chain = {.cx = cx};
  for (const char *c = sizes; *c; c++) {
    hd_text_add(&alone, "%.*s", *c != '@', c);
    hd_text_add(&in_chain, "%.*s", *c == '@' ? 5 : 1, *c == '@' ? "conv_" : c);
  }
  first_layer(cx, hd_format(cx, "schedule conv on cuda { require %s }", hd_text_string(&alone)));
  first_layer(cx,
              hd_format(cx, "schedule conv > max_pool on cuda { require %s }", hd_text_string(&in_chain)));
}

CONTEXT_TEST(algorithms_get_the_settings_that_they_once_worked_out) {
  static const char *const pairs[][2] = {{"patches", "patches(TAPS = [5, 8], WIDTH = 4)"},
                                         {"runs", "runs(D = 4, S = [5, 6])"}};
  for (int i = 0; i < HD_COUNT(pairs); i++) {
    const char *old = hd_format(cx, "schedule conv on cuda { algorithm %s }", pairs[i][0]);
    const char *now = hd_format(cx, "version 2\nschedule conv on cuda { algorithm %s }", pairs[i][1]);
    assert_string_equal(first_layer(cx, old), first_layer(cx, now));
    assert_string_not_equal(first_layer(cx, old), first_layer(cx, hd_format(cx, "version 2\n%s", old)));
  }
}

CONTEXT_TEST(a_stored_conv_whose_algorithm_has_no_settings_still_takes_the_built_in_rule) {
  hd_target target;
  hd_check(cx, hd_target_parse("cuda:sm_90", &(hd_target){.api = HD_OPENCL}, &target));
  test_network network = {.layers = {{"conv", "f16[1, 3, 9]; const f16[4, 3, 1]", NULL, false}},
                          .ops = "op conv(x[N, C, I...], w[K, C, R...]; dilation = 1) -> y[N, K, I...] {\n"
                                 "  G = 1\n"
                                 "  algorithm direct { y[n, k, i] = sum(c) x[n, c, i] * w[k, c, 0] }\n"
                                 "  algorithm runs {\n"
                                 "    wide[n, i, c] = x[n, c, i]\n"
                                 "    y[n, k, i] = sum(c) wide[n, i, c] * w[k, c, 0]\n"
                                 "  }\n"
                                 "}"};
  assert_non_null(strstr(network_loops(cx, &target, &network), "[wide]"));
}

CONTEXT_TEST(records_follow_built_in_rules_and_params_to_their_new_names) {
#define OWN_PARAM "schedule conv on cuda { param TURNS = 1 }\n"
  static const struct {
    const char *before, *settings, *name, *value;
  } cases[] = {
      {"", "conv.matmul: rule = \"held_panels\"", "conv.matmul.rule", "\"register_panels\""},
      {"", "matmul: rule = \"own held_panels\"", "matmul.rule", "\"own held_panels\""},
      {"", "conv: rule = \"resident\", TURNS = 3", "conv.TILES", "3"},
      {"", "conv.winograd: SHARES = 2", "conv.winograd.PARTS", "2"},
      {"", "chain: rule = \"own mine\", SHARE = 2", "chain.WARPS_EACH", "2"},
      {OWN_PARAM, "conv: rule = \"own plain\", TURNS = 3", "conv.TURNS", "3"},
      {OWN_PARAM, "conv: rule = \"built-in resident\", TURNS = 3", "conv.TILES", "3"},
      {"version 2\n", "conv: TURNS = 3", "conv.TURNS", "3"},
  };
  for (int i = 0; i < HD_COUNT(cases); i++) {
    const char *text =
        hd_format(cx, "%stuned on \"d\" { kernel \"k\" { %s } }", cases[i].before, cases[i].settings);
    const char *value = hd_settings_find(loaded(cx, text)->records.items[0]->settings, cases[i].name);
    assert_string_equal(value ? value : "absent", cases[i].value);
  }
}

CONTEXT_TEST(stored_keys_lose_their_fused_copies) {
  const char *text =
      "tuned on \"d\" { kernel \"f() + identity + identity_2 > g() + identity\" { f: A = 1 } }";
  assert_string_equal(loaded(cx, text)->records.items[0]->key, "f() + identity_2 > g()");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_definition_still_takes_its_arguments),
      cmocka_unit_test(conv_still_has_its_sizes),
      cmocka_unit_test(algorithms_get_the_settings_that_they_once_worked_out),
      cmocka_unit_test(a_stored_conv_whose_algorithm_has_no_settings_still_takes_the_built_in_rule),
      cmocka_unit_test(records_follow_built_in_rules_and_params_to_their_new_names),
      cmocka_unit_test(stored_keys_lose_their_fused_copies),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
