// Constants have one key exactly when they are defined alike, of the same data.
#include "compiler/driver/constant_keys.h"
#include "compiler/graph/graph.h"
#include "tests/support/expect.h"

typedef struct {
  const char *ops; // the file that defines f
  float last;      // of the data
} recipe;

static void digest_recipe(hd_context *cx, void *state) {
  recipe *r = ((void **)state)[0];
  const float data[] = {1, 2, 3, r->last};
  hd_graph *graph = hd_graph_create(cx, hd_library_create(cx, &(hd_source){"f.op", r->ops}, 1));
  hd_value *x = hd_value_constant(cx, HD_F32, &(hd_shape){2, {2, 2}}, data);
  hd_func *y = hd_graph_apply(cx, graph, NULL, "f", &x, 1, &(hd_bindings){0}).items[0]->func;
  *(hd_digest *)((void **)state)[1] = *hd_digest_constants(cx, &y, 1);
}

static hd_digest digest_of(recipe r) {
  hd_digest digest;
  run_in_context(digest_recipe, (void *[]){&r, &digest});
  return digest;
}

#define OP(body) "op f(x[I, J]) -> y[I, J] {\n" body "\n}\n"

static void names_do_not_count(void **state) {
  (void)state;
  assert_true(hd_digest_equal(digest_of((recipe){OP("y[i, j] = x[j, i] * 2"), 4}),
                              digest_of((recipe){OP("y[p < I, q < J] = x[q, p] * 2"), 4})));
}

static void all_that_decides_a_value_counts(void **state) {
  (void)state;
  const recipe recipes[] = {
      {OP("y[i, j] = x[j, i] * 2"), 4},
      {OP("y[i, j] = x[j, i] * 2"), 5},
      {OP("y[i, j] = x[i, j] * 2"), 4},
      {OP("y[i, j] = x[j, i] * 3"), 4},
      {OP("y[i, j] = x[j, i] + 2"), 4},
      {OP("y[i, j] = x[j, 1 - i] * 2"), 4},
      {OP("y[i, j] = sum(k < J) x[i, k]"), 4},
      {OP("y[i, j] = sum(k < J) x[k, i]"), 4},
      {OP("y[i, j] = maximum(k < J) x[i, k]"), 4},
      {OP("y[i, j] = softmax(x, axis = 0)[i, j]"), 4},
      {OP("y[i, j] = softmax(x, axis = 1)[i, j]"), 4},
      {OP("y[i, j] = cast(arg_extreme(x, axis = 1)[i], f32)"), 4},
      {OP("y[i, j] = cast(arg_extreme(x, axis = 1, last = true)[i], f32)"), 4},
  };
  hd_digest digests[HD_COUNT(recipes)];
  for (int at = 0; at < HD_COUNT(recipes); at++) {
    digests[at] = digest_of(recipes[at]);
    for (int other = 0; other < at; other++) assert_false(hd_digest_equal(digests[at], digests[other]));
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(names_do_not_count),
                                     cmocka_unit_test(all_that_decides_a_value_counts)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
