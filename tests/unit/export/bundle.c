// Exporting bundles through the API, and loading them with the runtime alone.
#include "runtime/bundle.h"
#include "heddle/export.h"
#include "runtime/checksum.h"
#include "runtime/program.h"
#include "tests/support/expect.h"
#include "tests/support/scratch.h"
#include "tests/support/tiny_onnx.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

// ---- Helpers ----

enum { MOST_BYTES = 1 << 17, THREADS = 4 };

typedef struct {
  _Alignas(HD_PLAN_ALIGNMENT) char bytes[MOST_BYTES];
  size_t size;
} file_bytes;

static file_bytes loaded;

static void load_bytes(const char *path) {
  FILE *file = fopen(path, "rb");
  assert_non_null(file);
  loaded.size = fread(loaded.bytes, 1, MOST_BYTES, file);
  assert_true(feof(file));
  fclose(file);
}

// As someone would who edits a bundle on purpose.
static void mend_checksums(void) {
  uint64_t body = ((hd_bundle_header *)loaded.bytes)->body_bytes;
  assert_true(body <= HD_BUNDLE_BLOCK_BYTES);
  uint32_t sum = hd_checksum(loaded.bytes, body);
  memcpy(loaded.bytes + body, &sum, sizeof sum);
}

static hd_status export_with(const hd_tensor *inputs, int input_count, hd_export_options options) {
  hd_model *model;
  expect_ok(hd_model_load(
      "model.onnx", &(hd_model_options){sizeof(hd_model_options), "cpu", .cache_dir = "cache"}, &model));
  options.struct_size = sizeof options;
  if (!options.output) options.output = "net.hdb";
  hd_status status = hd_model_export(model, inputs, input_count, &options, NULL);
  hd_model_destroy(model);
  return status;
}

static hd_tensor batch_of(int64_t batch, const float *data) {
  return (hd_tensor){HD_F32, {2, {batch, 4}}, data, (size_t)batch * 4 * sizeof(float)};
}

// y = x * {2, 4, 6, 8}, for batches of 1 and 3.
static void export_scaling(const char *targets) {
  write_scaling_model("model.onnx", 2, NULL);
  const hd_tensor sets[] = {batch_of(1, NULL), batch_of(3, NULL), batch_of(1, NULL)};
  expect_ok(
      export_with(sets, 1, (hd_export_options){.targets = targets, .set_count = 3, .with_sample = true}));
  load_bytes("net.hdb");
}

static hd_status create_context(const hd_bundle *bundle, hd_bundle_context **out_context) {
  return hd_bundle_context_create(
      bundle, &(hd_bundle_options){sizeof(hd_bundle_options), "cpu", .threads = 2}, out_context);
}

// Gives the bundle if every run was right. It cannot fail a test, since other threads call it.
static void *run_scaling(void *bundle) {
  hd_bundle_context *context;
  hd_status status = create_context(bundle, &context);
  bool is_right = true;
  for (int run = 0; !status && run < 200; run++) {
    float x[12], y[12];
    for (int at = 0; at < 12; at++) x[at] = (float)(at + run);
    hd_tensor input = batch_of(run % 2 ? 3 : 1, x);
    hd_program *program;
    status = hd_bundle_context_program(context, &input, 1, &program);
    if (!status) status = hd_program_run(program, &input, 1, &(hd_buffer){y, sizeof y}, 1);
    for (int at = 0; !status && at < input.shape.dims[0] * 4; at++)
      is_right &= y[at] == x[at] * (float)(2 + at % 4 * 2);
  }
  hd_bundle_context_destroy(context);
  is_right &= !status;
  hd_status_free(status);
  return is_right ? bundle : NULL;
}

static hd_status test_loaded(void) {
  hd_bundle *bundle;
  hd_bundle_context *context = NULL;
  hd_status status = hd_bundle_open_memory(loaded.bytes, loaded.size, &bundle);
  if (!status) status = create_context(bundle, &context);
  if (!status) status = hd_bundle_context_test(context, NULL);
  hd_bundle_context_destroy(context);
  hd_bundle_close(bundle);
  return status;
}

// ---- Running ----

static void threads_share_a_bundle_in_unaligned_memory(void **state) {
  (void)state;
  export_scaling("cpu");
  memmove(loaded.bytes + 1, loaded.bytes, loaded.size);
  hd_bundle *bundle;
  expect_ok(hd_bundle_open_memory(loaded.bytes + 1, loaded.size, &bundle));
  assert_int_equal(hd_bundle_get_info(bundle)->variant_count, 2);
  assert_int_equal(hd_bundle_input(bundle, HD_ALL_VARIANTS, 0)->shape.dims[0], -1);
  pthread_t threads[THREADS];
  for (int at = 0; at < THREADS; at++)
    assert_int_equal(pthread_create(&threads[at], NULL, run_scaling, bundle), 0);
  for (int at = 0; at < THREADS; at++) {
    void *result;
    pthread_join(threads[at], &result);
    assert_ptr_equal(result, bundle);
  }
  hd_bundle_close(bundle);
}

static void an_open_bundle_outlives_its_file(void **state) {
  (void)state;
  export_scaling("cpu");
  hd_bundle *bundle;
  expect_ok(hd_bundle_open("net.hdb", &bundle));
  write_scaling_model("model.onnx", 5, NULL);
  expect_ok(export_with((hd_tensor[]){batch_of(2, NULL)}, 1, (hd_export_options){0}));
  assert_non_null(run_scaling(bundle));
  hd_bundle_close(bundle);
}

static void inputs_that_decide_a_shape_choose_the_plan(void **state) {
  (void)state;
  write_reshaping_model("model.onnx");
  const int64_t shapes[][2] = {{2, 3}, {3, 2}, {6, 1}};
  hd_tensor sets[3][2];
  for (int at = 0; at < 3; at++) {
    sets[at][0] = (hd_tensor){HD_F32, {1, {6}}, NULL, 0};
    sets[at][1] = (hd_tensor){HD_I64, {1, {2}}, shapes[at], sizeof shapes[at]};
  }
  expect_ok(export_with(sets[0], 2, (hd_export_options){.set_count = 2}));
  hd_bundle *bundle;
  hd_bundle_context *context;
  hd_program *program;
  expect_ok(hd_bundle_open("net.hdb", &bundle));
  expect_ok(create_context(bundle, &context));
  for (int at = 0; at < 2; at++) {
    expect_ok(hd_bundle_context_program(context, sets[at], 2, &program));
    assert_memory_equal(hd_program_output(program, 0)->shape.dims, shapes[at], sizeof shapes[at]);
  }
  expect_error(hd_bundle_context_program(context, sets[2], 2, &program), "was exported for others");
  expect_error(hd_bundle_context_test(context, NULL), "holds no sample");
  hd_bundle_context_destroy(context);
  hd_bundle_close(bundle);
}

// The file was exported once, and must never be made again: it stands for every bundle of version 1 that
// exists.
static void a_bundle_of_version_1_still_runs(void **state) {
  (void)state;
  load_bytes(HD_SOURCE_DIR "/tests/fixtures/version_1.hdb");
  assert_int_equal(((hd_bundle_header *)loaded.bytes)->version, 1);
  expect_ok(test_loaded());
}

// Release 0.1.0 exported it, with plans of versions 1 and 3. A layer's weights share a base in its OpenCL
// kernel.
static void a_released_bundle_runs(void **state) {
  hd_bundle *bundle;
  hd_bundle_context *context;
  expect_ok(hd_bundle_open(HD_SOURCE_DIR "/tests/fixtures/plans_3.hdb", &bundle));
  assert_true(hd_bundle_input(bundle, HD_ALL_VARIANTS, 0)->pictures.scale == 0);
  setenv("HEDDLE_OPENCL_AS_GPU", "1", 1);
  hd_bundle_options options = {sizeof options, .device = *state, .no_cache = true};
  hd_status status = hd_bundle_context_create(bundle, &options, &context);
  unsetenv("HEDDLE_OPENCL_AS_GPU");
  bool is_absent = hd_status_code(status) == HD_UNAVAILABLE;
  if (is_absent)
    hd_status_free(status);
  else
    expect_ok(status ? status : hd_bundle_context_test(context, NULL));
  hd_bundle_context_destroy(context);
  hd_bundle_close(bundle);
  if (is_absent) skip();
}

// ---- Choosing among GPUs' variants, with a driver that only loads ----

static hd_status load_on_stand_in(hd_executable *executable) {
  bool is_cubin = memcmp(executable->plan->modules[0].code, "\177ELF", 4) == 0;
  return is_cubin && executable->device->state ? hd_status_make(HD_DEVICE_FAILURE, "the driver is too old")
                                               : NULL;
}

static void unload_from_stand_in(hd_executable *executable) {
  (void)executable;
}

static void expect_variant(const hd_bundle *bundle, int sm, bool refuses_cubins, const char *expected) {
  static const hd_driver stand_in = {HD_CUDA, sizeof(hd_executable), .load = load_on_stand_in,
                                     .unload = unload_from_stand_in};
  hd_device device = {
      .target = {HD_CUDA, .is_gpu = 1, .sm = sm, .max_threads = 1024, .shared_bytes = 99 << 10},
      .driver = &stand_in,
      .state = refuses_cubins ? &device : NULL};
  hd_program *program;
  expect_ok(hd_bundle_load(bundle, &device, NULL,
                           &(hd_tensor){HD_F32, .shape = hd_bundle_input(bundle, 0, 0)->shape}, &program));
  assert_string_equal(hd_program_get_info(program)->variant, expected);
  hd_program_destroy(program);
}

static void a_gpu_takes_its_cubins_and_else_ptx(void **state) {
  (void)state;
  hd_bundle *bundle;
  expect_ok(hd_bundle_open(HD_SOURCE_DIR "/tests/fixtures/version_1.hdb", &bundle));
  expect_variant(bundle, 90, false, "cuda:sm_90");
  expect_variant(bundle, 90, true, "cuda:compute_80");
  expect_variant(bundle, 86, false, "cuda:compute_80");
  expect_variant(bundle, 120, false, "cuda:compute_80");
  hd_bundle_close(bundle);
}

static const hd_driver opencl_stand_in = {HD_OPENCL, sizeof(hd_executable), .load = load_on_stand_in,
                                          .unload = unload_from_stand_in};

static void an_opencl_device_needs_each_feature_of_a_plan(void **state) {
  (void)state;
  static const char *const features[] = {"", HD_BRANCH_BARRIERS, HD_BRANCH_BARRIERS ",+other"};
  const hd_tensor input = batch_of(1, NULL);
  hd_bundle *bundle;
  export_scaling("opencl:gpu");
  expect_ok(hd_bundle_open("net.hdb", &bundle));
  hd_device device = {.target = bundle->variants[0].plan->target, .driver = &opencl_stand_in};
  for (int needed = 0; needed < 3; needed++) {
    for (int present = 0; present < 3; present++) {
      snprintf(bundle->variants[0].plan->target.features, sizeof device.target.features, "%s",
               features[needed]);
      snprintf(device.target.features, sizeof device.target.features, "%s", features[present]);
      hd_program *program = NULL;
      hd_status status = hd_bundle_load(bundle, &device, NULL, &input, &program);
      assert_int_equal(!status, present >= needed);
      hd_status_free(status);
      hd_program_destroy(program);
    }
  }
  hd_bundle_close(bundle);
}

// Some stored bundles have an `opencl:local` plan with features that no device is given.
static void a_device_that_lacks_a_feature_takes_the_plan_for_any_gpu(void **state) {
  (void)state;
  const hd_tensor input = batch_of(1, NULL);
  hd_bundle *bundle;
  export_scaling("opencl");
  expect_ok(hd_bundle_open("net.hdb", &bundle));
  bool has_local = strcmp(bundle->variants[0].info.target, "opencl:local") == 0;
  hd_device device = {.target = bundle->variants[0].plan->target, .driver = &opencl_stand_in};
  for (hd_variant *each = bundle->variants; each < bundle->variants + bundle->info.variant_count; each++)
    if (strcmp(each->info.target, "opencl:local") == 0)
      strcpy(each->plan->target.features, "+branch-barriers,+block-order,+ptx");
  hd_program *program;
  expect_ok(hd_bundle_load(bundle, &device, NULL, &input, &program));
  assert_string_equal(hd_program_get_info(program)->variant, "opencl:gpu");
  hd_program_destroy(program);
  hd_bundle_close(bundle);
  if (!has_local) skip();
}

// ---- Damage ----

static void the_checksum_is_crc32c(void **state) {
  (void)state;
  assert_int_equal(hd_checksum("123456789", 9), 0xE3069283);
  uint32_t sums[HD_CHECKSUM_WAYS];
  for (int at = 0; at < 64 * HD_CHECKSUM_WAYS; at++) loaded.bytes[at] = (char)(at * at / 3);
  hd_checksum_blocks(loaded.bytes, 64, sums);
  for (size_t way = 0; way < HD_CHECKSUM_WAYS; way++)
    assert_int_equal(sums[way], hd_checksum(loaded.bytes + 64 * way, 64));
}

static void every_cut_and_every_changed_byte_is_refused(void **state) {
  (void)state;
  export_scaling("cpu");
  expect_ok(test_loaded());
  hd_bundle *bundle;
  for (size_t at = 0; at < loaded.size; at++) {
    expect_error(hd_bundle_open_memory(loaded.bytes, at, &bundle), at ? "truncated" : "empty");
    loaded.bytes[at] = (char)(loaded.bytes[at] ^ 1 << at % 8);
    expect_error(hd_bundle_open_memory(loaded.bytes, loaded.size, &bundle),
                 at < sizeof(hd_bundle_header) ? "bundle" : "checksum");
    loaded.bytes[at] = (char)(loaded.bytes[at] ^ 1 << at % 8);
  }
  ((hd_bundle_header *)loaded.bytes)->version++;
  mend_checksums();
  expect_error(test_loaded(), "format version 4");
}

static void a_wrong_result_fails_the_test(void **state) {
  (void)state;
  export_scaling("cpu");
  float *weights = (float *)(loaded.bytes + ((hd_bundle_header *)loaded.bytes)->weights_offset);
  assert_true(weights[1] == 4);
  weights[1] = 4.5f;
  mend_checksums();
  expect_error(test_loaded(), "fails its test on cpu: output 'y'");
}

// ---- Writing ----

static void a_failed_export_leaves_the_old_file(void **state) {
  (void)state;
  export_scaling("cpu");
  struct rlimit before;
  getrlimit(RLIMIT_FSIZE, &before);
  setrlimit(RLIMIT_FSIZE, &(struct rlimit){1000, before.rlim_max});
  hd_status status = export_with((hd_tensor[]){batch_of(2, NULL)}, 1, (hd_export_options){0});
  setrlimit(RLIMIT_FSIZE, &before);
  expect_error(status, "cannot write net.hdb: File too large");
  assert_int_equal(visit_files("net.hdb*", NULL), 1);
  load_bytes("net.hdb");
  expect_ok(test_loaded());
  expect_error(export_with((hd_tensor[]){batch_of(2, NULL)}, 1, (hd_export_options){.output = "model.onnx"}),
               "it would replace the input");
}

#define IN_SCRATCH(test) cmocka_unit_test_setup_teardown(test, enter_scratch, leave_scratch)

int main(void) {
  const struct CMUnitTest tests[] = {
      IN_SCRATCH(threads_share_a_bundle_in_unaligned_memory),
      IN_SCRATCH(an_open_bundle_outlives_its_file),
      IN_SCRATCH(inputs_that_decide_a_shape_choose_the_plan),
      cmocka_unit_test(a_bundle_of_version_1_still_runs),
      cmocka_unit_test_prestate(a_released_bundle_runs, "cpu"),
      cmocka_unit_test_prestate(a_released_bundle_runs, "opencl"),
      cmocka_unit_test(a_gpu_takes_its_cubins_and_else_ptx),
      cmocka_unit_test(an_opencl_device_needs_each_feature_of_a_plan),
      cmocka_unit_test(a_device_that_lacks_a_feature_takes_the_plan_for_any_gpu),
      cmocka_unit_test(the_checksum_is_crc32c),
      IN_SCRATCH(every_cut_and_every_changed_byte_is_refused),
      IN_SCRATCH(a_wrong_result_fails_the_test),
      IN_SCRATCH(a_failed_export_leaves_the_old_file),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
