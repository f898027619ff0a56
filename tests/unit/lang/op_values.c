// Small ops, each showing one feature of the language, against values worked out apart from it.
#include "tests/support/harness.h"
#include "tests/support/op_runner.h"

typedef struct {
  const char *name;
  const char *source; // defines `f`
  const char *tensors, *attributes, *expected;
} example;

#define VECTOR_OP(body) "op f(x[I]) -> y[I] {\n" body "\n}"
#define ANY_OP(parameters, body) "op f(" parameters ") -> y {\n" body "\n}"

static const example examples[] = {
    // Elementwise ops
    {"broadcasting", "op f(a, b) = a - b", "f32[2, 1] 10 20; f32[3] 1 2 3", "", "f32[2, 3] 9 8 7 19 18 17"},
    {"rank 0", "op f(a, b) = a * b", "f32[] 3; f32[] 4", "", "f32[] 12"},
    {"extent 0", "op f(a, b) = a + b", "f32[0, 3]; f32[1, 3]", "", "f32[0, 3]"},
    {"defaults", "op f(x; k = 2, m = k + 1) = x * k + m", "f32[2] 1 2", "k = 10", "f32[2] 21 31"},
    {"as a function", "op f(x) = leaky_relu(x, alpha = 0.5) + 1", "f32[2] -4 4", "", "f32[2] -1 5"},
    {"words", "op f(x; how) = how == \"up\" ? x + 1 : x - 1", "i32[1] 5", "how = \"down\"", "i32[1] 4"},
    {"the other arm is not looked at", "op f(x) = type == f32 ? exp(x) : x", "i8[1] 5", "", "i8[1] 5"},
    {"on whole tensors", ANY_OP("a[I], b[]", "z = add(mul(a, 2), b)\n y = neg(z)"), "f32[2] 1 2; f32[] 1", "",
     "f32[2] -3 -5"},

    // Types
    {"tensors divide toward zero", "op f(a, b) = a / b", "i32[4] 7 -7 7 5; i32[4] 2 2 -2 0", "",
     "i32[4] 3 -3 -3 0"},
    {"and so do remainders", "op f(a, b) = a % b", "i32[3] 7 -7 5; i32[3] 2 2 0", "", "i32[3] 1 -1 0"},
    {"indices round down", VECTOR_OP("y[i] = (i - 2) / 2 * 10 + (i - 2) % 2"), "f32[4]", "",
     "i64[4] -10 -9 0 1"},
    {"u8 wraps", "op f(a) = a * 2 + 100", "u8[2] 100 10", "", "u8[2] 44 120"},
    {"i8 wraps before it divides", "op f(a) = (a + a) / 2", "i8[1] 100", "", "i8[1] -28"},
    {"i64 is exact", "op f(a) = a + 1", "i64[1] 9007199254740992", "", "i64[1] 9007199254740993"},
    {"u64 compares unsigned", "op f(a) = max(a, 1)", "u64[1] 18446744073709551615", "",
     "u64[1] 18446744073709551615"},
    {"bits", "op f(a) = bit_xor(shift_right(a, 1), bit_and(a, 3))", "i16[2] -8 7", "", "i16[2] -4 0"},
    {"casts saturate", "op f(x; to) -> to = x", "f32[4] 300 -2.7 nan 2.7", "to = i8", "i8[4] 127 -2 0 2"},
    {"casts round", "op f(x) = cast(x, f16) - x", "f32[1] 2049", "", "f32[1] -1"},
    {"f16 sums in f32", ANY_OP("x[I]", "y[] = sum(i) x[i]"), "f16[3] 2048 1 1", "", "f16[] 2050"},
    {"f16 is rounded once", ANY_OP("x[I]", "t[i] = x[i] + 1\n y[i] = t[i] + 1"), "f16[1] 2048", "",
     "f16[1] 2050"},
    {"f64 constants", "op f(x) = (x + 0.1 - 0.1000000001) * 1e10", "f64[1] 0", "", "f64[1] -1"},
    {"comparisons", "op f(a, b) = a >= b or a != a", "f32[3] 1 2 nan; f32[3] 2 2 2", "", "bool[3] 0 1 1"},
    {"truths count", "op f(x) = x * (x > 0)", "f32[2] -1 3", "", "f32[2] 0 3"},
    {"indices meet reals", VECTOR_OP("y[i] = (i + 0.5) / 2"), "f32[2]", "", "f32[2] 0.25 0.75"},
    {"a declared type", "op f(x[I]) -> y[I]: u8 { y[i] = i + 255 }", "f32[2]", "", "u8[2] 255 0"},
    {"limits", "op f(x) = x < 0 ? lowest(type) : highest(type)", "i16[2] -1 1", "", "i16[2] -32768 32767"},
    {"a stage of indices takes any type", VECTOR_OP("n[i] = i + 1\n y[i] = x[i] / n[i]"), "f32[2] 3 3", "",
     "f32[2] 3 1.5"},

    // Reads
    {"outside", VECTOR_OP("y[i] = x[i - 1] outside x[i + 2] outside 9"), "f32[2] 1 2", "", "f32[2] 9 1"},
    {"outside of a bool", VECTOR_OP("y[i] = x[i + 1] outside 0"), "bool[2] 1 1", "", "bool[2] 1 0"},
    {"outside of nothing", ANY_OP("x[I]", "y[j < 2] = x[j] outside 7"), "f32[0]", "", "f32[2] 7 7"},
    {"an empty stage reads anything", ANY_OP("x[I]", "y[j < 0] = x[j / I + 5]"), "f32[0]", "", "f32[0]"},
    {"data indices clamp", ANY_OP("x[I], at[J]", "y[j] = x[at[j]]"),
     "f32[3] 1 2 3; i64[3] -5 1 9223372036854775807", "", "f32[3] 1 2 3"},
    {"or give the outside value", ANY_OP("x[I], at[J]", "y[j] = x[at[j]] outside 0"),
     "f32[3] 1 2 3; i32[3] -1 2 3", "", "f32[3] 0 3 0"},
    {"computed indices", ANY_OP("x[I]", "y[j < 4] = x[cast(floor(j * 0.6), i64)]"), "f32[2] 5 6", "",
     "f32[4] 5 5 6 6"},

    // Groups
    {"a group's length", ANY_OP("x[A...(axis), C, B...]; axis", "y[a, b] = maximum(c) x[a, c, b]"),
     "i32[2, 3] 1 5 2 7 0 3", "axis = 1", "i32[2] 5 7"},
    {"a later parameter settles a group", ANY_OP("x[A..., K...], w[K...]", "y[a] = sum(k) x[a, k] * w[k]"),
     "f32[2, 2] 1 2 3 4; f32[2] 1 10", "", "f32[2] 21 43"},
    {"permuted lists", ANY_OP("x[I...]; order", "P = I[order]\n y[p] = x[p[order]]"), "i32[2, 3] 1 2 3 4 5 6",
     "order = [1, 0]", "i32[3, 2] 1 4 2 5 3 6"},
    {"ravel and unravel", ANY_OP("x[I...]", "P = [3, 2]\n y[p] = x[unravel(5 - ravel(p, P), I)]"),
     "i32[2, 3] 1 2 3 4 5 6", "", "i32[3, 2] 6 5 4 3 2 1"},
    {"entries match groups",
     ANY_OP("x[P, Q]", "a[(), (), (p, q)] = x[p, q]\n b[(), (p, q), n < 2] = x[p, q] * n\n y = matmul(a, b)"),
     "f32[2, 2] 1 2 3 4", "", "f32[2] 0 30"},
    {"a default from a size", ANY_OP("x[I...]; last = len(I) - 1", "y[] = I[last]"), "f32[2, 5]", "",
     "i64[] 5"},

    // Reductions
    {"the term reaches over products", ANY_OP("x[I]", "y[] = 2 * sum(i) x[i] * x[i] + 1"), "f32[2] 1 2", "",
     "f32[] 11"},
    {"nested", ANY_OP("x[I, J]", "y[] = maximum(i) (x[i, 0] + sum(j) x[i, j])"), "f32[2, 2] 1 5 3 2", "",
     "f32[] 8"},
    {"empty",
     ANY_OP("x[I]", "y[k < 3] = k == 0 ? (sum(i) x[i]) : k == 1 ? (product(i) x[i]) : minimum(i) x[i]"),
     "f32[0]", "", "f32[3] 0 1 inf"},
    {"over no axes", ANY_OP("x[I...]", "y[] = sum(i) x[i]"), "f32[] 4", "", "f32[] 4"},
    {"every and some", ANY_OP("x[I, J]", "y[i] = (some(j) (x[i, j] > 1)) and not every(j) (x[i, j] > 1)"),
     "f32[3, 2] 0 0 0 2 2 2", "", "bool[3] 0 1 0"},
    {"counting", ANY_OP("x[I]", "y[] = (sum(i) x[i]) / sum(i) (x[i] > 0)"), "f32[3] 0 1 2", "", "f32[] 1.5"},

    // Tables
    {"tables", ANY_OP("x[J]", "table T = [[1, 0], [0.5, -1]]\n y[i < 2] = sum(j) x[j] * T[i, j]"),
     "f32[2] 4 1", "", "f32[2] 4 1"},
    {"a zero entry cancels", ANY_OP("x[J]", "table T = [1, 0]\n y[] = sum(j) T[j] * x[j]"), "f32[2] 4 nan",
     "", "f32[] 4"},
    {"a table of indices", ANY_OP("x[I]; order", "table T = order\n y[i] = x[T[i]]"), "f32[3] 1 2 3",
     "order = [2, 0, 1]", "f32[3] 3 1 2"},

    // Ordered updates
    {"a scan", ANY_OP("x[A, T]", "y[a, t] = x[a, t]\n for u < T - 1 { y[a, u + 1] = y[a, u] + x[a, u + 1] }"),
     "f32[2, 3] 1 2 3 4 5 6", "", "f32[2, 3] 1 3 6 4 9 15"},
    {"a scan in f16", VECTOR_OP("y[i] = x[i]\n for u < I - 1 { y[u + 1] = y[u] + x[u + 1] }"),
     "f16[3] 2048 1 1", "", "f16[3] 2048 2048 2050"},
    {"assignments happen at once",
     VECTOR_OP("y[i] = x[i]\n for t < 10 {\n y[0] = y[1]\n y[1] = y[0] + y[1]\n }"), "i32[2] 0 1", "",
     "i32[2] 55 89"},
    {"a scatter drops stray writes",
     ANY_OP("at[U], x[U]", "y[i < 3] = 0\n for u { y[at[u]] = y[at[u]] + x[u] }"),
     "i64[5] 2 -1 0 2 3; f32[5] 0.5 1 2 4 8", "", "f32[3] 2 0 4.5"},
    {"the last step is fastest", ANY_OP("", "y[] = 0\n for a < 2, b < 3 { y[] = y[] * 10 + a * 3 + b + 1 }"),
     "", "", "i64[] 123456"},
    {"earlier readers keep their values",
     VECTOR_OP("s[i] = x[i]\n old[i] = s[i]\n for t < 1 { s[0] = 100 }\n"
               "for t < 2 { s[i] = s[i] + 1 }\n y[i] = s[i] - old[i]"),
     "f32[2] 1 2", "", "f32[2] 101 2"},
    {"a reduction in an update", ANY_OP("x[A, T, K]", "y[a] = 1\n for t { y[a] = y[a] * sum(k) x[a, t, k] }"),
     "f32[2, 2, 2] 1 2 3 4 5 6 7 8", "", "f32[2] 21 165"},
    {"named values, and a reduction of the updated stage",
     VECTOR_OP("y[i] = x[i]\n for t < 2 {\n whole = sum(j < I) y[j]\n y[t] = whole\n y[2] = -whole\n }"),
     "f32[3] 1 2 4", "", "f32[3] 7 2 -2"},
    {"the bits of a float", VECTOR_OP("y[i] = bit_cast(x[i], i32)"), "f32[1] 2", "", "i32[1] 1073741824"},
    {"no steps", VECTOR_OP("y[i] = x[i]\n for t < -1 { y[t] = 0 }"), "f32[1] 3", "", "f32[1] 3"},

    // Calls and algorithms
    {"several results",
     "op both(x[I]) -> low[], high[] {\n low[] = minimum(i) x[i]\n high[] = maximum(i) x[i]\n}\n" VECTOR_OP(
         "a, b = both(x)\n y[i] = (x[i] - a) / (b[] - a[])"),
     "f32[3] 2 4 10", "", "f32[3] 0 0.25 1"},
    {"an algorithm's settings have their defaults",
     VECTOR_OP("algorithm a(A = I + 1, B = 3 * A) when B == 6 { y[i] = x[i] * 0 + B }"), "f32[1]", "",
     "f32[1] 6"},
    {"the first algorithm that applies",
     VECTOR_OP("algorithm a when I > 1 { t[i] = 1 }\n algorithm b { t[i] = 2 }\n y[i] = t[i]"), "f32[1]", "",
     "i64[1] 2"},
    {"a user's op replaces ours", "op relu(x) = x + 1\n op f(x) = relu(x)", "f32[1] -5", "", "f32[1] -4"},
};

static void check_example(hd_context *cx, void *argument) {
  const example *e = argument;
  hd_instance *f = instantiate_text(cx, library_with(cx, e->source), "f", e->tensors, e->attributes, NULL);
  assert_string_equal(tensor_to_text(cx, f->outputs.items[0].func), e->expected);
}

static void run_example(void **state) {
  run_in_context(check_example, *state);
}

int main(void) {
  struct CMUnitTest tests[HD_COUNT(examples)];
  for (int i = 0; i < HD_COUNT(examples); i++)
    tests[i] = (struct CMUnitTest){examples[i].name, run_example, .initial_state = (void *)&examples[i]};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
