// Choosing the ranges of a plan from the shapes that a model has met.
#include "compiler/driver/declared.h"
#include "tests/support/harness.h"

#include <inttypes.h>
#include <string.h>

// Shapes with spaces between. An axis that has another's size names that one: "=3", or "=7+1".
static const char *describe(hd_context *cx, hd_ranges ranges, const hd_tensor *inputs) {
  const char *text = "";
  for (int at = 0, axis = 0; at < ranges.count; at++, axis++) {
    if (axis == inputs->shape.rank) inputs++, axis = 0;
    const hd_axis_range *it = &ranges.axes[at];
    const char *extent = it->addend >= 0         ? hd_format(cx, "=%d+%d", it->source, it->addend)
                         : it->least == it->most ? hd_format(cx, "%" PRId64, it->most)
                         : it->source != at      ? hd_format(cx, "=%d", it->source)
                                            : hd_format(cx, "%" PRId64 "..%" PRId64, it->least, it->most);
    text = hd_format(cx, "%s%s%s", text, axis ? "x" : at ? " " : "", extent);
  }
  return text;
}

// The choice becomes the request's latest.
static void expect_choice(hd_context *cx, hd_range_request *request, const hd_shape *shapes,
                          const char *expected) {
  hd_tensor *inputs = HD_ARRAY(cx, hd_tensor, request->input_count);
  for (int at = 0; at < request->input_count; at++) inputs[at].shape = shapes[at];
  request->inputs = inputs;
  request->latest = hd_choose_ranges(cx, request);
  hd_split_ranges_for(cx, request->latest, inputs, request->input_count);
  assert_string_equal(describe(cx, request->latest, inputs), expected);
  assert_true(hd_ranges_cover(request->latest, inputs, request->input_count));
}

#define SHAPES(...) ((const hd_shape[]){__VA_ARGS__})
#define PAIR(batch, length) SHAPES({2, {batch, length}}, {2, {batch, length}})
#define STEP(tokens, past)                                                                                   \
  SHAPES({2, {1, tokens}}, {2, {1, (past) + (tokens)}}, {2, {1, tokens}}, {4, {1, 3, past, 8}})

static const hd_tensor_info encoder[] = {{.has_shape = true, .shape = {2, {-1, -1}}, .symbols = {"b", "s"}},
                                         {.has_shape = true, .shape = {2, {-1, -1}}, .symbols = {"b", "s"}}};
static const hd_tensor_info decoder[] = {
    {.has_shape = true, .shape = {2, {-1, -1}}, .symbols = {"b", "s"}},
    {.has_shape = true, .shape = {2, {-1, -1}}, .symbols = {"b", "total"}},
    {.has_shape = true, .shape = {2, {-1, -1}}, .symbols = {"b", "s"}},
    {.has_shape = true, .shape = {4, {-1, 3, -1, 8}}, .symbols = {"b", NULL, "past"}}};

CONTEXT_TEST(an_axis_that_changes_gets_a_range) {
  hd_range_request request = {.input_count = 2, .infos = encoder};
  expect_choice(cx, &request, PAIR(1, 20), "1x20 1x20");
  expect_choice(cx, &request, PAIR(1, 9), "1x1..256 1x=1");
  expect_choice(cx, &request, PAIR(6, 100), "1..16x1..256 =0x=1");
  expect_choice(cx, &request, PAIR(2, 257), "1..16x1..1024 =0x=1");
  expect_choice(cx, &request, PAIR(0, 5), "0..16x1..1024 =0x=1");
  request.latest = (hd_ranges){0};
  expect_choice(cx, &request, PAIR(3, 3), "3x3 3x3");
  expect_choice(cx, &request, PAIR(3, 4), "1..8x1..256 =0x=1");
  expect_choice(cx, &request, SHAPES({2, {3, 4}}, {2, {3, 5}}), "1..8x1..256 =0x1..256");
}

CONTEXT_TEST(a_decoder_gets_a_plan_for_tokens_and_one_for_prompts) {
  hd_range_request request = {.input_count = 4, .infos = decoder};
  expect_choice(cx, &request, STEP(10, 0), "1x10 1x10 1x10 1x3x0x8");
  expect_choice(cx, &request, STEP(1, 10), "1x1 1x=8+1 1x1 1x3x0..2048x8");
  request.working_bytes = 100 << 20; // nearly all of it for the past
  expect_choice(cx, &request, STEP(14, 0), "1x2..256 1x=8+1 1x=1 1x3x0..2048x8");
  expect_choice(cx, &request, STEP(1, 2049), "1x1 1x=8+1 1x1 1x3x0..8192x8");
  request = (hd_range_request){.input_count = 4, .infos = decoder, .growing_axes = (int[]){-1, -1, -1, 2}};
  expect_choice(cx, &request, STEP(10, 0), "1x2..256 1x=8+1 1x=1 1x3x0..2048x8");
}

CONTEXT_TEST(a_declared_range_holds_for_its_symbol) {
  hd_shape_range declared[4] = {{{2, {1, 1}}, {2, {8, 500}}}};
  hd_range_request request = {.input_count = 2, .infos = encoder, .declared = declared};
  expect_choice(cx, &request, PAIR(1, 20), "1..8x1..500 =0x=1");
  declared[0].most.dims[0] = -1;
  declared[3] = (hd_shape_range){{4, {1, 3, 0, 8}}, {4, {1, 3, 99, 8}}};
  request = (hd_range_request){.input_count = 4, .infos = decoder, .declared = declared};
  expect_choice(cx, &request, STEP(10, 5), "1x2..500 1x=8+1 1x=1 1x3x0..99x8");
}

CONTEXT_TEST(large_pictures_get_less_room) {
  static const hd_tensor_info picture = {.has_shape = true, .shape = {3, {3, -1, -1}}};
  hd_range_request request = {.input_count = 1, .infos = &picture, .working_bytes = 200 << 20};
  expect_choice(cx, &request, SHAPES({3, {3, 600, 700}}), "3x600x700");
  expect_choice(cx, &request, SHAPES({3, {3, 700, 600}}), "3x1..1024x1..1024");
  request.working_bytes = 500 << 20;
  expect_choice(cx, &request, SHAPES({3, {3, 4100, 30}}), "3x1..6144x1..32");
}

CONTEXT_TEST(a_pinned_axis_stays_exact) {
  hd_range_request request = {.input_count = 2, .infos = encoder};
  expect_choice(cx, &request, PAIR(2, 20), "2x20 2x20");
  expect_choice(cx, &request, PAIR(3, 9), "1..8x1..256 =0x=1");
  hd_pin_range(request.latest, 1, 9);
  expect_choice(cx, &request, PAIR(3, 11), "1..8x11 =0x11");
}

CONTEXT_TEST(runs_of_like_volume_share_a_tier) {
  hd_shape_range declared[2] = {{{2, {1, 1}}, {2, {8, 512}}}};
  hd_range_request request = {.input_count = 2, .infos = encoder, .declared = declared};
  expect_choice(cx, &request, PAIR(2, 100), "1..8x1..512 =0x=1");
  hd_ranges ranges = request.latest;
  hd_aim_ranges(ranges, request.inputs);
  assert_true(ranges.axes[0].typical == 4 && ranges.axes[1].typical == 64 && !ranges.axes[2].typical);
  assert_true(!ranges.axes[0].limit && ranges.axes[1].limit == 256);
  hd_tensor other[2] = {{.shape = {2, {8, 25}}}, {.shape = {2, {8, 25}}}};
  assert_true(hd_ranges_are_aimed(ranges, other));
  other[0].shape.dims[1] = other[1].shape.dims[1] = 24;
  assert_false(hd_ranges_are_aimed(ranges, other));
  other[0].shape.dims[1] = other[1].shape.dims[1] = 400;
  hd_aim_ranges(ranges, other);
  assert_true(!ranges.axes[0].typical && !ranges.axes[1].typical);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(an_axis_that_changes_gets_a_range),
      cmocka_unit_test(a_decoder_gets_a_plan_for_tokens_and_one_for_prompts),
      cmocka_unit_test(a_declared_range_holds_for_its_symbol),
      cmocka_unit_test(large_pictures_get_less_room),
      cmocka_unit_test(a_pinned_axis_stays_exact),
      cmocka_unit_test(runs_of_like_volume_share_a_tier),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
