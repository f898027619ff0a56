// Whole kernels in the shapes that schedules give, and what the back ends refuse.
#include "tests/support/expect.h"
#include "tests/support/routines.h"

#include <elf.h>

#include "compiler/codegen/nvrtc_compile.h"
#include "compiler/driver/passes.h"

// c = a b, where M is no multiple of a tile's height.
enum { M = 45, N = 64, K = 32 };

typedef struct {
  hd_array *a, *b, *c;
} product;

static product add_product(workbench *bench) {
  product p;
  p.a = add_argument(bench, "a", HD_F32, (int64_t)M * K, false);
  p.b = add_argument(bench, "b", HD_F32, (int64_t)K * N, false);
  p.c = add_argument(bench, "c", HD_F32, (int64_t)M * N, true);
  uint64_t seed = 1;
  for (int i = 0; i < M * K; i++) ((float *)data_of(bench, p.a))[i] = (float)random_between(&seed, -9, 9);
  for (int i = 0; i < K * N; i++) ((float *)data_of(bench, p.b))[i] = (float)random_between(&seed, -9, 9);
  return p;
}

static void check_product(const workbench *bench, product p) {
  const float *a = data_of(bench, p.a), *b = data_of(bench, p.b), *c = data_of(bench, p.c);
  for (int at = 0; at < M * N; at++) {
    float sum = 0;
    for (int k = 0; k < K; k++) sum += a[at / N * K + k] * b[k * N + at % N];
    if (c[at] != sum) fail_msg("element %d is %g, not %g", at, c[at], sum);
  }
}

static hd_stmt all_of(hd_context *cx, hd_stmts stmts) {
  return hd_block(cx, stmts.items, stmts.count);
}

// ---- A tile of registers ----

enum { ROWS = 6, LANES = 16 };

static hd_stmt register_tile(hd_context *cx, workbench *bench, product p) {
  hd_array *sums = new_local(bench, "sums", HD_F32, (int64_t)ROWS * N, HD_PRIVATE);
  hd_expr k = hd_var(cx, "k", K), lane = hd_var(cx, "lane", LANES), top = hd_var(cx, "top", M);
  hd_stmts clear = {0}, update = {0}, finish = {0};
  for (int at = 0; at < ROWS * N; at += LANES) {
    hd_expr row = hd_plus(cx, top, at / N), column = hd_plus(cx, lane, at % N), place = hd_plus(cx, lane, at);
    hd_expr exists = hd_below(cx, row, M), sum = load_of(cx, sums, place);
    hd_expr a = hd_load(cx, p.a, step_of(cx, row, K, k), exists),
            b = load_of(cx, p.b, step_of(cx, k, N, column));
    HD_PUSH(cx, clear, store_to(cx, sums, place, hd_real(cx, HD_F32, 0), lane));
    HD_PUSH(cx, update, store_to(cx, sums, place, hd_fma(cx, a, b, sum), lane));
    HD_PUSH(cx, finish,
            hd_store_stmt(cx, (hd_store){p.c, step_of(cx, row, N, column), sum, exists, lane, false}));
  }
  hd_store ahead = {
      p.a, hd_times(cx, top, INT64_C(1) << 20), hd_real(cx, HD_F32, 0), hd_bool(cx, true), NULL, false};
  hd_stmt steps[] = {hd_stmt_create(cx, (struct hd_stmt_node){.kind = HD_PREFETCH, .store = ahead}),
                     all_of(cx, clear), hd_for(cx, k, HD_SERIAL, all_of(cx, update)), all_of(cx, finish)};
  hd_stmt tile = hd_allocate(cx, sums, hd_block(cx, steps, HD_COUNT(steps)));
  return hd_let(cx, top, hd_times(cx, bench->routine.task, ROWS), tile);
}

BACK_END_TEST(a_register_tile_multiplies) {
  begin_routine(bench, (M + ROWS - 1) / ROWS, 1);
  product p = add_product(bench);
  if (run_routine(bench, register_tile(cx, bench, p))) check_product(bench, p);
}

BACK_END_TEST(an_object_is_for_its_target) {
  begin_routine(bench, (M + ROWS - 1) / ROWS, 1);
  const Elf64_Ehdr *header = compile_routine(bench, register_tile(cx, bench, add_product(bench))).code;
  assert_memory_equal(header->e_ident, ELFMAG, SELFMAG);
  assert_int_equal(header->e_machine, bench->target.api == HD_CUDA ? EM_CUDA : EM_AARCH64);
}

// ---- Panels in shared memory ----

// A block computes PANEL rows of c, and each of its threads WIDTH elements of one.
enum { PANEL = 16, WIDTH = 4, THREADS = PANEL * N / WIDTH };

static hd_stmt plain(hd_context *cx, hd_stmt_kind kind) {
  return hd_stmt_create(cx, (struct hd_stmt_node){.kind = kind});
}

static hd_stmt stage(hd_context *cx, const workbench *bench, hd_store store) {
  store.is_async = bench->target.api == HD_CUDA && bench->target.sm >= 80;
  assert_true(hd_store_can_be_async(cx, &store));
  hd_stmt copy = hd_store_stmt(cx, store);
  return store.is_async ? hd_then(cx, copy, hd_then(cx, plain(cx, HD_COMMIT), plain(cx, HD_WAIT))) : copy;
}

static hd_stmt shared_panels(hd_context *cx, workbench *bench, product p) {
  hd_array *as = new_local(bench, "as", HD_F32, (int64_t)PANEL * PANEL, HD_SHARED);
  hd_array *bs = new_local(bench, "bs", HD_F32, (int64_t)PANEL * N, HD_SHARED);
  hd_array *sums = new_local(bench, "sums", HD_F32, WIDTH, HD_PRIVATE);
  hd_expr thread = bench->routine.thread, ko = hd_var(cx, "k.outer", K / PANEL),
          ki = hd_var(cx, "k.inner", PANEL);
  hd_expr lane = hd_var(cx, "lane", WIDTH), own = step_of(cx, thread, WIDTH, lane);
  hd_expr y = hd_quotient(cx, thread, PANEL), x = hd_remainder(cx, thread, PANEL);
  hd_expr row = step_of(cx, bench->routine.task, PANEL, y), exists = hd_below(cx, row, M);
  hd_expr column = step_of(cx, x, WIDTH, lane), sum = load_of(cx, sums, lane), always = hd_bool(cx, true);

  hd_expr a = hd_load(cx, p.a, step_of(cx, row, K, step_of(cx, ko, PANEL, x)), exists);
  hd_expr b = load_of(cx, p.b, step_of(cx, ko, (int64_t)PANEL * N, own));
  hd_expr more = hd_fma(cx, load_of(cx, as, step_of(cx, y, PANEL, ki)),
                        load_of(cx, bs, step_of(cx, ki, N, column)), sum);
  hd_stmt turn[] = {stage(cx, bench, (hd_store){as, thread, a, always, NULL, false}),
                    stage(cx, bench, (hd_store){bs, own, b, always, lane, false}), plain(cx, HD_BARRIER),
                    hd_for(cx, ki, HD_SERIAL, store_to(cx, sums, lane, more, lane)), plain(cx, HD_BARRIER)};
  hd_stmt steps[] = {
      store_to(cx, sums, lane, hd_real(cx, HD_F32, 0), lane),
      hd_for(cx, ko, HD_SERIAL, hd_block(cx, turn, HD_COUNT(turn))),
      hd_store_stmt(cx, (hd_store){p.c, step_of(cx, row, N, column), sum, exists, lane, false})};
  return hd_allocate(cx, as,
                     hd_allocate(cx, bs, hd_allocate(cx, sums, hd_block(cx, steps, HD_COUNT(steps)))));
}

BACK_END_TEST(shared_panels_multiply) {
  begin_routine(bench, (M + PANEL - 1) / PANEL, THREADS);
  product p = add_product(bench);
  if (run_routine(bench, shared_panels(cx, bench, p))) check_product(bench, p);
}

BACK_END_TEST(a_later_gpu_gets_ptx_with_whole_vectors) {
  begin_routine(bench, (M + PANEL - 1) / PANEL, THREADS);
  hd_plan_module module = compile_routine(bench, shared_panels(cx, bench, add_product(bench)));
  assert_int_equal(strlen(module.code) + 1, module.size);
  const char *const wanted[] = {".entry tested", "cp.async.ca", "cp.async.cg", "ld.shared.v", "st.global.v"};
  for (int i = 0; i < HD_COUNT(wanted); i++)
    if (!strstr(module.code, wanted[i])) fail_msg("no %s in\n%s", wanted[i], (const char *)module.code);
  assert_null(strstr(module.code, ".local"));
}

// ---- Units and refusals ----

static hd_stmt convert_one(hd_context *cx, workbench *bench, hd_dtype to) {
  begin_routine(bench, 1, 1);
  hd_array *x = add_argument(bench, "x", HD_F16, 1, false), *y = add_argument(bench, "y", to, 1, true);
  return store_to(cx, y, hd_index(cx, 0), hd_cast(cx, to, load_of(cx, x, hd_index(cx, 0))), NULL);
}

BACK_END_TEST(units_make_one_program) {
  const char *first = compile_routine(bench, convert_one(cx, bench, HD_F32)).code;
  const char *second = hd_unit_source(cx, hd_translate(cx, &bench->target, &bench->routine, "other"));
  const char *both = hd_format(cx, "%s%s", second, first);
  *(uint16_t *)bench->data.items[0] = 0x3E00;
  run_module(bench, (hd_plan_module){both, strlen(both) + 1});
  assert_true(*(float *)bench->data.items[1] == 1.5f);
}

static void translate_f64(hd_context *cx, void *target) {
  workbench bench = {.cx = cx, .target = *(hd_target *)target};
  bench.routine.body = convert_one(cx, &bench, HD_F64);
  hd_translate(cx, target, &bench.routine, "tested");
}

static void what_a_device_cannot_do_is_named(void **state) {
  (void)state;
  expect_raise(translate_f64, &(hd_target){.api = HD_OPENCL}, "cannot compute in f64");
  expect_raise(translate_f64, &(hd_target){.api = HD_CPU, .arch = "vax"}, "a 'vax' CPU");
}

BACK_END_TEST(nvrtc_explains_its_failures) {
  void *code;
  size_t size;
  expect_error(hd_nvrtc_compile(&bench->target, "int x = no_such_name;", &code, &size), "no_such_name");
  expect_error(hd_nvrtc_compile(&(hd_target){.arch = "sm_99a", .sm = 99}, "", &code, &size), "a newer CUDA");
  expect_error(hd_nvrtc_compile(&(hd_target){.arch = "sm_20", .sm = 20}, "", &code, &size),
               "cannot compile for sm_20");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      ON_ALL(a_register_tile_multiplies),       ON("aarch64", an_object_is_for_its_target),
      ON("sm_90", an_object_is_for_its_target), ON("opencl", shared_panels_multiply),
      ON("cuda", shared_panels_multiply),       ON("sm_75", shared_panels_multiply),
      ON("sm_90", shared_panels_multiply),      ON("sm_990", a_later_gpu_gets_ptx_with_whole_vectors),
      ON("opencl", units_make_one_program),     cmocka_unit_test(what_a_device_cannot_do_is_named),
      ON("sm_80", nvrtc_explains_its_failures),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
