// The stages, names and order of calls that schedules rely on.
#include "tests/support/harness.h"
#include "tests/support/op_runner.h"

#include "compiler/base/text.h"

#include <string.h>

// "n(n) p(p0 p1)": each group with its variables.
static const char *groups_of(hd_context *cx, const hd_domain *domain) {
  hd_text text = {.cx = cx};
  for (int group = 0, axis = 0; group < domain->group_count; group++) {
    hd_text_add(&text, "%s%s(", group ? " " : "", domain->groups[group].name);
    for (int i = 0; i < domain->groups[group].count; i++)
      hd_text_add(&text, "%s%s", i ? " " : "", domain->vars[axis++]->name);
    hd_text_add(&text, ")");
  }
  return hd_text_string(&text);
}

static const char *stages_of(hd_context *cx, const hd_instance *instance) {
  hd_text text = {.cx = cx};
  HD_EACH (stage, instance->stages) hd_text_item(&text, stage->name);
  return hd_text_string(&text);
}

static hd_func *stage_called(const hd_instance *instance, const char *name) {
  HD_EACH (stage, instance->stages)
    if (strcmp(stage->name, name) == 0) return stage->func;
  fail_msg("there is no stage '%s'", name);
  return NULL;
}

static const char product_ops[] =
    "op product2(a[G..., M..., K...], b[G..., K..., N...]) -> y[G..., M..., N...] {\n"
    "  y[g, m, n] = sum(k) a[g, m, k] * b[g, k, n]\n"
    "}\n"
    "op f(x[N, C, P...], w[K, C]) -> y[N, K, P...] {\n"
    "  early[k, c] = w[k, c]\n"
    "  algorithm direct { y[n, k, p] = sum(c) x[n, c, p] * early[k, c] }\n"
    "  algorithm gemm when K > 1 {\n"
    "    a[(), (n, p), c] = x[n, c, p]\n"
    "    b[(), c, k] = early[k, c]\n"
    "    y[n, k, p] = relu(product2(a, b)[n, p, k])\n"
    "  }\n"
    "}\n";

CONTEXT_TEST(groups_keep_their_names_through_a_call) {
  hd_chooser gemm = algorithm_chooser("gemm");
  hd_instance *f =
      instantiate_text(cx, library_with(cx, product_ops), "f", "f16[2, 3, 4, 5]; f16[6, 3]", "", &gemm);
  assert_string_equal(stages_of(cx, f), "x, w, early, a, b, y");
  assert_string_equal(groups_of(cx, &f->inputs.items[0].func->axes), "n(n) c(c) p(p0 p1)");
  assert_string_equal(groups_of(cx, &stage_called(f, "a")->axes), "() n_p(n p0 p1) c(c)");

  assert_int_equal(f->children.count, 1);
  const hd_instance *child = f->children.items[0];
  assert_string_equal(child->name, "product2");
  assert_ptr_equal(child->parent, f);
  assert_string_equal(stages_of(cx, child), "a, b, y.acc, y");
  assert_string_equal(hd_constant_print(cx, *hd_bindings_find(&child->bindings, "M")), "[2, 4, 5]");
  assert_ptr_equal(stage_called(child, "a")->body->func, stage_called(f, "a"));

  const hd_func *acc = stage_called(child, "y.acc"), *y = stage_called(child, "y");
  assert_int_equal(acc->kind, HD_FUNC_REDUCE);
  assert_int_equal(acc->body->kind, HD_MUL);
  assert_string_equal(groups_of(cx, &acc->axes), "g() m(m0 m1 m2) n(n0)");
  assert_string_equal(groups_of(cx, &acc->steps), "k(k0)");
  assert_ptr_not_equal(acc->axes.vars[0], y->axes.vars[0]);
  assert_ptr_equal(y->body, hd_call(cx, (hd_func *)acc, y->axes.vars));

  // Values that are only moved stay in 16 bits, and only the outermost result is rounded.
  assert_string_equal(hd_bindings_find(&child->bindings, "type")->word, "f16");
  assert_int_equal(y->type, HD_F32);
  assert_int_equal(f->outputs.items[0].func->type, HD_F16);
}

CONTEXT_TEST(reductions_are_numbered_from_the_outside) {
  hd_instance *f = instantiate_text(
      cx,
      library_with(
          cx, "op f(x[I, J, K]) -> y[I] { y[i] = (maximum(j) sum(k) x[i, j, k]) + sum(j, k) x[i, j, k] }"),
      "f", "f32[2, 3, 4]", "", NULL);
  assert_string_equal(stages_of(cx, f), "x, y.acc2, y.acc, y.acc3, y");
  assert_int_equal(stage_called(f, "y.acc")->combiner, HD_MAX);
  assert_string_equal(groups_of(cx, &stage_called(f, "y.acc2")->axes), "i(i) j(j)");
  assert_string_equal(groups_of(cx, &stage_called(f, "y.acc3")->steps), "j(j) k(k)");
}

CONTEXT_TEST(an_elementwise_op_has_one_group) {
  hd_instance *add = instantiate_text(cx, library_with(cx, ""), "add", "f32[2, 1]; f32[3]", "", NULL);
  assert_string_equal(stages_of(cx, add), "a, b, y");
  assert_string_equal(groups_of(cx, &stage_called(add, "y")->axes), "i(i0 i1)");
  assert_string_equal(hd_constant_print(cx, *hd_bindings_find(&add->bindings, "I")), "[2, 3]");
}

CONTEXT_TEST(a_table_scales_from_either_side) {
  hd_instance *f = instantiate_text(
      cx, library_with(cx, "op f(x[I]) -> y[I] {\n table T = [0, 0.5]\n y[i] = x[i] * T[i]\n}"), "f",
      "f32[2]", "", NULL);
  hd_expr body = stage_called(f, "y")->body;
  assert_int_equal(body->kind, HD_SCALE);
  assert_true(body->args[0]->func->is_table);
}

static const char *log_choice(hd_context *cx, hd_instance *instance, void *log, hd_location *out_where) {
  (void)out_where;
  hd_text_add(log, "%s[%s] ", instance->name, stages_of(cx, instance));
  return strcmp(instance->name, "inner") == 0 ? "gemm" : NULL;
}

CONTEXT_TEST(the_chooser_hears_of_callers_first) {
  hd_text log = {.cx = cx};
  const char *source = hd_format(cx,
                                 "%sop g(x[I...], w[K, C]) -> y {\n t[i] = x[i]\n inner = f(t, w)\n"
                                 " y[i] = f(t, w)[i] + f(inner, w)[i]\n}",
                                 product_ops);
  instantiate_text(cx, library_with(cx, source), "g", "f32[2, 3]; f32[3, 3]", "",
                   &(hd_chooser){log_choice, &log});
  assert_string_equal(hd_text_string(&log), "g[x, w, t] inner[x, w, early] product2[a, b, y.acc, y] "
                                            "f[x, w, early] f2[x, w, early] ");
}

static void choose(hd_context *cx, void *algorithm) {
  hd_chooser chooser = algorithm_chooser(algorithm);
  instantiate_text(cx, library_with(cx, product_ops), "f", "f32[2, 3]; f32[1, 3]", "", &chooser);
}

static void a_wrong_choice_is_refused(void **state) {
  (void)state;
  expect_raise(choose, "fast", "f has no algorithm 'fast'; it has direct, gemm");
  expect_raise(choose, "gemm",
               "the algorithm 'gemm' needs K > 1, which does not hold for f(x = f32[2, 3], w = f32[1, 3])");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(groups_keep_their_names_through_a_call),
      cmocka_unit_test(reductions_are_numbered_from_the_outside),
      cmocka_unit_test(an_elementwise_op_has_one_group),
      cmocka_unit_test(a_table_scales_from_either_side),
      cmocka_unit_test(the_chooser_hears_of_callers_first),
      cmocka_unit_test(a_wrong_choice_is_refused),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
