// Writing a plan's image, and refusing a bad one.
#include "runtime/plan.h"
#include "tests/support/expect.h"

#include <stdlib.h>

static hd_plan_tensor input, output;
static hd_plan_argument arguments[3];
static uint32_t dependency;
static hd_plan_buffer buffer;
static hd_plan_module module;
static hd_plan_launch launches[2];
static hd_plan_formula formulas[3];
static hd_plan_size size;
static hd_plan_condition condition;

static hd_plan sample(void) {
  input = (hd_plan_tensor){"in", HD_F32, {2, {3, 5}}, {1, 0}};
  output = (hd_plan_tensor){"out", HD_BOOL, {0, {0}}, {0}};
  arguments[0] = (hd_plan_argument){HD_REGION_INPUT, 0, 4};
  arguments[1] = (hd_plan_argument){HD_REGION_WEIGHTS, 0, 256};
  arguments[2] = (hd_plan_argument){HD_REGION_ARENA, 0, 512};
  dependency = 0;
  buffer = (hd_plan_buffer){{3, 4}, 300, HD_BUFFER_CONSTANT};
  module = (hd_plan_module){"source", 7};
  launches[0] = (hd_plan_launch){.label = "conv",
                                 .entry = "k0",
                                 .threads = 64,
                                 .shared_bytes = 16,
                                 .scratch_bytes = 32,
                                 .tasks = 9,
                                 .live_tasks = 1,
                                 .operations = 1000,
                                 .argument_count = 3,
                                 .arguments = arguments};
  launches[1] = (hd_plan_launch){.label = "relu",
                                 .entry = "k1",
                                 .threads = 64,
                                 .tasks = 1,
                                 .argument_count = 1,
                                 .dependency_count = 1,
                                 .arguments = arguments,
                                 .dependencies = &dependency};
  formulas[0] = (hd_plan_formula){.kind = HD_FORMULA_SIZE};
  formulas[1] = (hd_plan_formula){.kind = HD_FORMULA_CONSTANT, .value = 2};
  formulas[2] = (hd_plan_formula){HD_FORMULA_MOD, 1, 2, 0};
  size = (hd_plan_size){0, 0, 1, 3};
  condition = (hd_plan_condition){3, "it must be odd"};
  static const char *const messages[] = {"an index must be 0"};
  return (hd_plan){{.api = HD_OPENCL, .arch = "opencl"},
                   1,
                   1,
                   1,
                   2,
                   &input,
                   &output,
                   &module,
                   launches,
                   1024,
                   1,
                   messages,
                   1,
                   &buffer,
                   3,
                   1,
                   1,
                   formulas,
                   &size,
                   &condition,
                   .step_count = 0};
}

static hd_plan_image create(const hd_plan *plan) {
  hd_plan_image image;
  expect_ok(hd_plan_image_create(plan, &image));
  return image;
}

static void a_plan_reads_back_and_gives_the_same_bytes(void **state) {
  (void)state;
  hd_plan plan = sample(), *read;
  input.shape.dims[7] = 99; // beyond the rank, so it must not count
  hd_plan_image image = create(&plan);
  expect_ok(hd_plan_image_read(&image, &read));
  assert_memory_equal(read->buffers, &buffer, sizeof buffer);
  assert_string_equal(read->inputs[0].name, "in");
  assert_int_equal(hd_plan_tensor_bytes(&read->inputs[0]), 60);
  assert_string_equal(read->modules[0].code, "source");
  assert_string_equal(read->launches[1].label, "relu");
  assert_string_equal(read->fault_messages[0], "an index must be 0");
  assert_memory_equal(read->launches[0].arguments, arguments, sizeof arguments);
  assert_true(read->inputs[0].formulas[0] == 1 && read->launches[0].live_tasks == 1);
  assert_true(read->formulas[1].value == 2 && read->sizes[0].most == 3);
  assert_string_equal(read->conditions[0].message, "it must be odd");
  hd_plan_image again = create(read);
  assert_int_equal(again.size, image.size);
  assert_memory_equal(again.bytes, image.bytes, image.size);
  free(read);
  hd_plan_image_destroy(&again);
  hd_plan_image_destroy(&image);
}

static void expect_refusal(const hd_plan_image *image, const char *expected) {
  hd_plan *read;
  expect_error(hd_plan_image_read(image, &read), expected);
}

#define EXPECT_REFUSED_AFTER(change, expected)                                                               \
  do {                                                                                                       \
    hd_plan plan = sample();                                                                                 \
    change;                                                                                                  \
    hd_plan_image image = create(&plan);                                                                     \
    expect_refusal(&image, expected);                                                                        \
    hd_plan_image_destroy(&image);                                                                           \
  } while (0)

static void impossible_plans_are_refused(void **state) {
  (void)state;
  EXPECT_REFUSED_AFTER(arguments[0].index = 1, "an argument lies outside");
  EXPECT_REFUSED_AFTER(arguments[1].offset = 512, "an argument lies outside");
  EXPECT_REFUSED_AFTER(arguments[2].region = HD_REGION_FAULTS, "an argument lies outside");
  EXPECT_REFUSED_AFTER(arguments[2].region = 7, "an argument lies outside");
  EXPECT_REFUSED_AFTER(arguments[1].index = 1, "an argument lies outside");
  EXPECT_REFUSED_AFTER(buffer.kind = HD_BUFFER_PARAMETER, "an argument lies outside");
  EXPECT_REFUSED_AFTER(buffer.kind = 3, "a buffer is malformed");
  EXPECT_REFUSED_AFTER(dependency = 1, "waits for a later one");
  EXPECT_REFUSED_AFTER(launches[1].module = 1, "names no module");
  EXPECT_REFUSED_AFTER(launches[0].tasks = 0, "impossible size");
  EXPECT_REFUSED_AFTER(module.size = 6, "neither an object nor text");
  EXPECT_REFUSED_AFTER(input.shape.dims[0] = -3, "negative extent");
  EXPECT_REFUSED_AFTER(input.shape.dims[0] = INT64_MAX, "too large");
  EXPECT_REFUSED_AFTER(arguments[2].region = HD_REGION_SIZES, "an argument lies outside");
  EXPECT_REFUSED_AFTER(formulas[0].value = 1, "a formula is malformed");
  EXPECT_REFUSED_AFTER(formulas[2].b = 3, "a formula is malformed");
  EXPECT_REFUSED_AFTER(formulas[2].a = 0, "a formula is malformed");
  EXPECT_REFUSED_AFTER(formulas[2].kind = HD_FORMULA_REAL_LESS + 1, "a formula is malformed");
  EXPECT_REFUSED_AFTER(size.input = 1, "a size is malformed");
  EXPECT_REFUSED_AFTER(size.axis = 2, "a size is malformed");
  EXPECT_REFUSED_AFTER(size.least = -1, "a size is malformed");
  EXPECT_REFUSED_AFTER(size.most = 4, "a size is malformed");
  EXPECT_REFUSED_AFTER(condition.formula = 4, "a condition is malformed");
  EXPECT_REFUSED_AFTER(input.formulas[1] = 4, "a tensor names no formula");
  EXPECT_REFUSED_AFTER(launches[1].live_tasks = 4, "a launch names no formula");
  EXPECT_REFUSED_AFTER(launches[1].live_operations = 4, "a launch names no formula");
  EXPECT_REFUSED_AFTER(launches[1].live_bytes = 4, "a launch names no formula");
}

static void steps_must_nest_and_stay_in_the_plan(void **state) {
  (void)state;
  static const hd_plan_step wrong[][2] = {
      {{HD_STEP_LOOP, .partner = 1}, {HD_STEP_LOOP, .partner = 1}},
      {{HD_STEP_IF, .partner = 1}, {.kind = HD_STEP_END}},
      {{HD_STEP_LOOP, .partner = 0}, {.kind = HD_STEP_END}},
      {{HD_STEP_LOOP, .partner = 1}, {HD_STEP_END, .launch = 3}},
      {{HD_STEP_LOOP, 2, .partner = 1}, {HD_STEP_END, .launch = 1}},
      {{HD_STEP_LOOP, .partner = 1, .trips = {HD_OPERAND_WORD, 1}}, {.kind = HD_STEP_END}},
      {{HD_STEP_LOOP, .partner = 1}, {HD_STEP_END, .condition = {HD_OPERAND_FORMULA, 99}}}};
  for (size_t at = 0; at < sizeof wrong / sizeof *wrong; at++)
    EXPECT_REFUSED_AFTER((plan.steps = wrong[at], plan.step_count = 2), "its steps are malformed");
}

static void other_versions_and_lengths_are_refused(void **state) {
  (void)state;
  hd_plan plan = sample();
  hd_plan_image image = create(&plan);
  expect_refusal(&(hd_plan_image){image.bytes, image.size - 1}, "its length");
  expect_refusal(&(hd_plan_image){image.bytes, 20}, "not a Heddle plan");
  ((char *)image.bytes)[8] = 6;
  expect_refusal(&image, "format version 6");
  hd_plan_image_destroy(&image);
}

// Their weights are one region, their headers end sooner, and other bytes lie where the faults are now.
static void earlier_versions_are_upgraded(void **state) {
  (void)state;
  hd_plan plan = sample(), *read;
  launches[0].live_tasks = 0;
  arguments[0] = (hd_plan_argument){HD_REGION_WEIGHTS, 1, 512};
  arguments[1] = (hd_plan_argument){HD_REGION_WEIGHTS, 0, 0};
  hd_plan_image image = create(&plan);
  memcpy((char *)image.bytes + 128, &(uint64_t){768}, 8);
  memset((char *)image.bytes + 136, 0xFF, 32);
  for (char version = 1; version <= 3; version++) {
    ((char *)image.bytes)[8] = version;
    expect_ok(hd_plan_image_read(&image, &read));
    assert_true(read->fault_count == 0 && read->buffer_count == 2);
    assert_true(read->buffers[0].size == 512 && read->buffers[1].size == 256);
    const hd_plan_argument expected[] = {{HD_REGION_WEIGHTS, 1, 0}, {HD_REGION_WEIGHTS, 0, 0}, arguments[2]};
    assert_memory_equal(read->launches[0].arguments, expected, sizeof expected);
    assert_memory_equal(read->launches[1].arguments, expected, sizeof *expected);
    free(read);
  }
  memcpy((char *)image.bytes + 128, &(uint64_t){512}, 8);
  expect_refusal(&image, "an argument lies outside");
  hd_plan_image_destroy(&image);
}

// Its maps are shorter, and other bytes lie where the header has the formulas now.
static void version_4_is_upgraded(void **state) {
  (void)state;
  hd_plan plan = sample(), *read;
  const hd_plan_map maps[2] = {{.rank = 1, .extents = {5}, .upper = {1, 2, 3}}, {.argument = 2, .rank = 2}};
  hd_plan_map packed[2] = {maps[0]};
  memcpy((char *)packed + 176, &maps[1], 176);
  plan.target.api = HD_CUDA;
  launches[0].live_tasks = 0;
  launches[0].map_count = 2;
  launches[0].maps = packed;
  hd_plan_image image = create(&plan);
  ((char *)image.bytes)[8] = 4;
  memset((char *)image.bytes + 168, 0xFF, 64);
  expect_ok(hd_plan_image_read(&image, &read));
  assert_true(!read->formula_count && !read->size_count && !read->inputs[0].formulas[0]);
  assert_memory_equal(read->launches[0].maps, maps, sizeof maps);
  assert_memory_equal(read->launches[0].arguments, arguments, sizeof arguments);
  assert_memory_equal(read->buffers, &buffer, sizeof buffer);
  assert_string_equal(read->fault_messages[0], "an index must be 0");
  free(read);
  hd_plan_image_destroy(&image);
}

static void maps_read_back_and_are_checked(void **state) {
  (void)state;
  hd_plan plan = sample(), *read;
  hd_plan_map map = {.argument = 2, .rank = 2, .extents = {64, 9}, .lower = {-1}, .live_extents = {0, 1}};
  plan.target.api = HD_CUDA;
  launches[0].map_count = 1;
  launches[0].maps = &map;
  hd_plan_image with = create(&plan);
  expect_ok(hd_plan_image_read(&with, &read));
  assert_int_equal(read->launches[0].map_count, 1);
  assert_memory_equal(read->launches[0].maps, &map, sizeof map);
  free(read);
  hd_plan_image_destroy(&with);
  map.argument = 3;
  with = create(&plan);
  expect_refusal(&with, "a map is malformed");
  hd_plan_image_destroy(&with);
}

static void bases_stay_in_their_buffers(void **state) {
  (void)state;
  hd_plan plan = sample(), *read;
  uint32_t bases[] = {0, 1, 1};
  plan.target.api = HD_OPENCL;
  arguments[1].region = HD_REGION_ARENA;
  launches[0].bases = bases;
  hd_plan_image image = create(&plan);
  expect_ok(hd_plan_image_read(&image, &read));
  assert_memory_equal(read->launches[0].bases, bases, sizeof bases);
  assert_null(read->launches[1].bases);
  free(read);
  hd_plan_image_destroy(&image);
  for (bases[1] = 0; bases[1] <= 2; bases[1] += 2) {
    image = create(&plan);
    expect_refusal(&image, "outside its base's buffer");
    hd_plan_image_destroy(&image);
  }
}

static void expect_inside(const hd_plan_image *image, const void *start, size_t size) {
  size_t offset = (uintptr_t)start - (uintptr_t)image->bytes;
  assert_true(offset <= image->size && size <= image->size - offset);
}

static void expect_all_inside(const hd_plan_image *image, const hd_plan *plan) {
  for (uint32_t at = 0; at < plan->input_count; at++)
    if (*plan->inputs[at].name)
      expect_inside(image, plan->inputs[at].name, strlen(plan->inputs[at].name) + 1);
  for (uint32_t at = 0; at < plan->module_count; at++)
    expect_inside(image, plan->modules[at].code, plan->modules[at].size);
  for (const hd_plan_launch *launch = plan->launches; launch < plan->launches + plan->launch_count;
       launch++) {
    if (*launch->entry) expect_inside(image, launch->entry, strlen(launch->entry) + 1);
    expect_inside(image, launch->arguments, launch->argument_count * sizeof *launch->arguments);
    expect_inside(image, launch->dependencies, launch->dependency_count * sizeof *launch->dependencies);
    expect_inside(image, launch->maps, launch->map_count * sizeof *launch->maps);
  }
}

static void no_flipped_bit_leads_outside_the_image(void **state) {
  (void)state;
  hd_plan plan = sample();
  hd_plan_image image = create(&plan);
  unsigned char *bytes = memcpy(malloc(image.size), image.bytes, image.size);
  hd_plan_image copy = {bytes, image.size};
  for (size_t bit = 0; bit < 8 * image.size; bit++) {
    hd_plan *read = NULL;
    bytes[bit / 8] ^= 1 << bit % 8;
    hd_status_free(hd_plan_image_read(&copy, &read));
    if (read) expect_all_inside(&copy, read);
    if (read) expect_inside(&copy, read->formulas, read->formula_count * sizeof *read->formulas);
    if (read) expect_inside(&copy, read->sizes, read->size_count * sizeof *read->sizes);
    if (read) expect_inside(&copy, read->buffers, read->buffer_count * sizeof *read->buffers);
    free(read);
    bytes[bit / 8] ^= 1 << bit % 8;
  }
  free(bytes);
  hd_plan_image_destroy(&image);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_plan_reads_back_and_gives_the_same_bytes),
      cmocka_unit_test(impossible_plans_are_refused),
      cmocka_unit_test(steps_must_nest_and_stay_in_the_plan),
      cmocka_unit_test(other_versions_and_lengths_are_refused),
      cmocka_unit_test(earlier_versions_are_upgraded),
      cmocka_unit_test(version_4_is_upgraded),
      cmocka_unit_test(maps_read_back_and_are_checked),
      cmocka_unit_test(bases_stay_in_their_buffers),
      cmocka_unit_test(no_flipped_bit_leads_outside_the_image),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
