// What op files, schedule files and layers are told when they are wrong.
#include "tests/support/harness.h"
#include "tests/support/op_runner.h"

#include "compiler/base/text.h"
#include "compiler/lang/schedule_file.h"

#include <string.h>

typedef struct {
  const char *source, *expected;
} mistake;

// The body starts on line 2.
#define BODY(text) "op f(x[I]) -> y[I] {\n" text "\n}"

// Each defines `f`, which is given an f32[4].
static const mistake op_mistakes[] = {
    {"version 2", "test.op:1:9: this file has version 2, and this Heddle reads version 1"},
    {"\xFF\xFEo", "1:1: this is not UTF-8 text"},
    {"op f(x) = x \xE2\x88\x92 1", "1:13: unexpected byte 0xE2"},
    {"op f(x) = x && x", "1:13: unexpected character '&'; logic is written 'and'"},
    {"op f(x) = x * 1.f", "1:15: this number is malformed"},
    {"op f(x) = 9223372036854775808", "1:11: the number 9223372036854775808 is too large"},
    {"op f(x) = 1e999", "1:11: the number 1e999 is too large"},
    {"op f(x) = \"a\n\"", "1:11: this string has no closing quote"},
    {"op f(x) = \"a\\", "1:11: this string has no closing quote"},
    {"op f(x) = \"\\q\"", "1:11: a string's escapes are"},
    {"op f(x) = (x + 1", "1:17: expected ',' or ')', found the end of the text"},
    {"op f(x) = x x", "1:13: expected the end of the line, found 'x'\n  op f(x) = x x\n              ^"},
    {"op f(x) = 0 < x < 1", "1:17: comparisons do not chain"},
    {"op f(x, k = 1) = x", "1:11: expected ',', ')', or ';' before the attributes, found '='"},
    {"op f(x; x) = x", "1:6: there are two parameters called 'x'"},
    {"op f(x[I]) = x", "1:6: an elementwise op's tensors have no sizes"},
    {"op f(x[I]) {\n}", "1:12: expected '->' and the outputs"},
    {"op f(x[I]) -> y[I] {\r\n\ty[i] = x[i]\r\n", "3:1: expected '}', found the end of the text"},
    {BODY("require I > 0, \"{I\""), "2:16: a '{' in this message has no '}'"},
    {BODY("algorithm a {}\nalgorithm a {}"), "3:1: there are two algorithms called 'a'"},
    {BODY("algorithm a {}\nN = 1\nalgorithm b {}"), "4:1: an op's algorithms must follow one another"},
    {"reduction r(s) {}", "1:14: expected '=' and the member's value when there are no terms"},
    {"reduction r(s = 0, s = 1) {}", "1:20: there are two members called 's'"},
    {"reduction sum(s = 0) {}", "1:11: 'sum' is built in"},
    {"reduction r(s = 0) { s[i] = 1 }", "1:22: a reduction holds only lines such as name = value"},
    {BODY("y[i] = r(j < I) (x[j]).s"), "2:8: no op file has 'reduction r'"},
    {BODY("y[i] = r(j < I) (x[j]).s") "\nreduction r(s = 0) {}", "4:13: no line says how to combine 's'"},
    {BODY("y[i] = extreme(j < I) (x[j]).value"), "2:23: extreme takes 2 terms, not 1"},
    {BODY("y[i] = extreme(j < I) (x[j], j).place"), "2:8: there is no member 'place'; there are value, at"},
    {BODY("y[i] = 2 * extreme(j < I) (x[j], j)"),
     "2:12: this has the members value, at, and a single value is needed"},
    {BODY("y[i] = extreme(j < I) (x[j], j)"), "1:15: this has the members value, at"},
    {BODY("s[i] = extreme(j < I) (x[j], j)\ny = relu(s)"), "3:10: this has the members value, at"},
    {BODY("s[i] = extreme(j < I) (x[j], j)\nfor t < 2 { s[i] = 1 }"), "3:13: this has the members value, at"},
    {BODY("y[i] = x[i].value"), "2:8: this is a single value, and has no member 'value'"},
    {BODY("y[i] = x[i]\nfor t < 2 { y[0] = extreme(j < I) (y[j], j).value }"),
     "3:20: extreme cannot read 'y' while that is being updated"},
    {BODY("algorithm a(T) {}"), "2:13: the setting 'T' needs a default"},
    {BODY("algorithm a(T = 1) when T > 1 {}\nalgorithm b { y[i] = T }"), "'T'"},
    {BODY("algorithm a { algorithm b {} }"), "2:15: algorithms do not nest"},
    {BODY("for i { require 1 }"), "2:9: a 'for' holds only named values, and then assignments"},
    {BODY("for i { N = 1 }"), "2:1: this 'for' has no assignment"},
    {BODY("for i {\na[i] = 1\nb[i] = 1\n}"), "4:1: a 'for' updates one stage"},

    {BODY(""), "1:15: the output 'y' is never defined"},
    {BODY("y[i] = x[i] + k"), "2:15: 'k' is not defined; the names here are i, type, I"},
    {BODY("y[i] = z[i]"), "2:8: there is no tensor or list called 'z'"},
    {BODY("y[i] = y[i]"), "2:8: 'y' can read itself only in a 'for'"},
    {BODY("y[j] = x[j]"), "2:3: the index 'j' has no extent; define J, or write 'j < EXTENT'"},
    {BODY("y[i + 1] = 0"), "2:5: expected an index such as 'i' or 'i < 4', found 'i + 1'"},
    {BODY("y[i] = sum(i) x[i]"), "2:12: the index 'i' is in use already"},
    {BODY("y[i] = sum(j < i) x[j]"), "2:16: 'i' must be known at compile time"},
    {BODY("y[i] = x[i, 0]"), "2:8: 'x' has 1 axis, but is given 2 indices"},
    {BODY("y[i] = x[i * 0.5]"), "2:8: the index for axis 0 of 'x' is f32, not an integer"},
    {BODY("y[i] = x[i + 1]"),
     "'x' may be read out of range at 4 on axis 0, whose size is 4, and the read has no "
     "'outside'\n  in f(x = f32[4]), at test.op:2:8"},
    {BODY("y[i] = (x[i] + 1) outside 0"), "2:19: 'outside' must follow a read of a tensor"},
    {BODY("x[i] = 1"), "2:1: 'x' is defined already"},
    {BODY("N = x[0]"), "2:5: 'x[0]' must be known at compile time"},
    {BODY("N = sum(i) i"), "2:5: 'sum' can be used only in a stage"},
    {BODY("y[i] = sine(x[i])"), "2:8: there is no function or op called 'sine'; the functions are min, max"},
    {BODY("y[i] = exp(1, 2)"), "2:8: exp takes 1 argument, not 2"},
    {BODY("y[i] = relu(x[i], k = 1)"), "2:8: relu has no attribute 'k'; it has none"},
    {BODY("y[i] = matmul(x, x)"), "2:8: matmul gives a tensor; index it"},
    {BODY("y = matmul(x)"), "2:5: matmul takes 2 tensors, not 1"},
    {BODY("y = cast_to(x)"), "2:5: cast_to needs the attribute 'to'"},
    {BODY("y = f(x)"), "2:5: calls nest more than 32 deep; does an op call itself?"},
    {"op f(x) = f(x)", "1:13: this nests too deeply; does an op or a function call itself?"},
    {"op f(x; n = 40) = n ? f(x, n = n - 1) + f(x, n = n - 1) : x", "this takes too many steps to evaluate"},
    {"op f(x; n = 12) = n ? f(f(x, n = n - 1), n = n - 1) : exp(x)", "this expands to more than 1000 levels"},
    {BODY("table T = [[1, 2], [3]]"), "2:20: this row of the table differs in shape from the first"},
    {BODY("table T = [[1], [[3]]]"), "2:17: this row of the table differs in shape from the first"},
    {BODY("for i { y[i] = 0 }"), "2:9: 'y' must be defined first"},
    {BODY("y[i] = x[i]\nfor t < 2 { y[i] = y[I - 1 - i] }"),
     "3:13: the index 'i' must stand alone in its own place"},
    {BODY("y[i] = x[i]\nfor t < 2 { y[t] = sum(j < 5000) y[j % I] }"), "has at most 4096 terms"},
    {BODY("y[i] = x[i]\nfor s < 2, t < 2 while y[0] > 0 { y[t] = 0 }"),
     "a 'for' with a 'while' has one index"},
    {BODY("y[i] = x[i]\nfor t < 4 while x[t] > 0 { y[t] = 0 }"),
     "a 'while' can use its index only in a limit"},
    {BODY("y[i] = x[i]\nfor t < 4 while y[0] > 0 { y[i] = 0 }"), "the index 'i' must stand alone"},
    {BODY("y[i] = x[i]\nfor t < 2 {\n t = 1\n y[t] = 0 }"), "4:2: 't' is defined already"},
    {BODY("y[i] = bit_cast(x[i], i64)"), "the bits of f32 cannot be read as i64"},
    {BODY("y[i] = x[i]\nfor t < 2 { y[t] = neg(y)[t] }"), "3:20: call neg before the 'for'"},

    {BODY("y[i] = x[i] + cast(i, i32)"),
     "the types f32 and i32 differ, and one needs a cast\n  in f(x = f32[4]), at test.op:2:13"},
    {BODY("y[i] = cast(i, i32) * 0.5"), "0.5 is no value of type i32"},
    {BODY("y[i] = exp(cast(i, i32))"), "exp takes floats, not i32"},
    {BODY("y[i] = bit_and(x[i], 1)"), "bit_and takes integers, not f32"},
    {BODY("N = 1 / (I - 4)"), "a value is divided by zero\n  in f(x = f32[4]), at test.op:2:7"},
    {BODY("y[i] = x[i % 0]"), "a value is divided by zero"},
    {BODY("N = pow(I, 32)"), "a value overflows a 64-bit integer"},
    {BODY("N = (-9223372036854775807 - 1) / -1"), "a value overflows a 64-bit integer"},
    {BODY("N = [1, 2] + [1, 2, 3]"), "these lists differ in length: 2 and 3"},
    {BODY("N = [1, 2][-3]"), "a list of 2 has no member -3"},
    {BODY("N = range(1000000)"), "2:5: a list has at most 65536 members"},
    {BODY("N = f32 + 1"), "2:5: expected a number, found the word \"f32\""},
    {BODY("y[i < 2.5] = 0"), "expected an integer, found 2.5"},
    {BODY("y[i < I - 5] = 0"), "the sizes [-1] are negative"},
    {BODY("y[i < [1, 1] * pow(2, 40)] = 0"), "the sizes [1099511627776, 1099511627776] are too large"},
    {BODY("y[i < range(99)] = 0"), "99 axes are more than a stage's 64"},
    {BODY("y[i < 3] = 0"), "the shape [3] does not fit y[I]: I must be 4, not 3"},
    {BODY("require I < 3"), "I < 3 must hold\n  in f(x = f32[4]), at test.op:2:1"},
    {BODY("require I < 3, \"{[I, 1]} of {type} is too long\""),
     "[4, 1] of f32 is too long\n  in f(x = f32[4])"},
    {BODY("algorithm a when I > 9 {}"), "none of the op's algorithms applies"},
    {"op f(x[A, B]) -> y {}",
     "the shape [4] does not fit x[A, B]: it must have 2 axes\n  in f(x = f32[4]), at test.op:1:6"},
    {"op f(x[A...(k), B...]; k = 2) -> y {}", "the shape [4] does not fit x[A...(k), B...]: k is 2"},
    {"op f(x[A..., B...]) -> y {}", "the lengths of its groups are ambiguous"},
    {BODY("z[j < 3] = x[j]\ny = add(x, z)"), "the shapes do not broadcast: a size of 4 meets one of 3"},
    {"op g(a[3]) -> y {}\n" BODY("y = g(x)"),
     "a size must be 3, not 4\n  in g(a = f32[4]), at test.op:1:6\n  called by f(x = f32[4])"},
};

static const mistake schedule_mistakes[] = {
    {"shedule conv on cpu {}", "test.sched:1:1: expected 'schedule', 'define' or 'tuned', found 'shedule'"},
    {"schedule conv {}", "1:15: expected 'on' and a device, found '{'"},
    {"schedule conv on gpu {}", "1:18: expected a device (cpu, cuda or opencl), found 'gpu'"},
    {"schedule conv > on cpu {}", "1:20: expected 'on' and a device, found 'cpu'"},
    {"schedule * on cpu {\n  parm N = 1\n}", "2:3: 'parm' is no command"},
    {"schedule * on cpu {\n  y.unroll\n}", "2:3: 'y.unroll' is no command"},
    {"schedule * on cpu {\n  y.split(i, 4).unroll\n}", "2:23: expected '(', found the end of the line"},
    {"schedule * on cpu {\n  y.split(i 4)\n}", "2:13: expected ',' or ')', found '4'"},
    {"schedule * on cpu {\n  param N = 1 in 4\n}", "2:19: expected '..', found the end of the line"},
    {"schedule * on cpu {\n  param N = 1 in {}\n}", "2:19: expected an expression, found '}'"},
    {"define d(A, A) {}", "1:13: there are two parameters called 'A'"},
};

static void expand_op(hd_context *cx, void *text) {
  instantiate_text(cx, library_with(cx, text), "f", "f32[4]", "", NULL);
}

static void parse_ops(hd_context *cx, void *text) {
  library_with(cx, text);
}

static void parse_schedules(hd_context *cx, void *text) {
  hd_schedule_file_parse(cx, &(hd_source){"test.sched", text});
}

static void op_mistakes_are_explained(void **state) {
  (void)state;
  for (int i = 0; i < HD_COUNT(op_mistakes); i++)
    expect_raise(expand_op, (void *)op_mistakes[i].source, op_mistakes[i].expected);
}

static void schedule_mistakes_are_explained(void **state) {
  (void)state;
  for (int i = 0; i < HD_COUNT(schedule_mistakes); i++)
    expect_raise(parse_schedules, (void *)schedule_mistakes[i].source, schedule_mistakes[i].expected);
}

static char *repeated(hd_context *cx, const char *start, const char *piece) {
  hd_text text = {.cx = cx};
  hd_text_add(&text, "%s", start);
  for (int i = 0; i < 20000; i++) hd_text_add(&text, "%s", piece);
  return text.chars;
}

CONTEXT_TEST(nesting_is_bounded) {
  static const char *const in_ops[] = {"(",       "[", "-", "not ", "x + ", "x ? 1 : ", "x[i] outside ",
                                       "sum(i) ", "f("};
  static const char *const in_schedules[] = {"if 1 {", "if 1 {} else ", "a."};
  for (int i = 0; i < HD_COUNT(in_ops); i++)
    expect_raise(parse_ops, repeated(cx, "op f(x) = ", in_ops[i]), "nested more than 256 deep");
  for (int i = 0; i < HD_COUNT(in_schedules); i++)
    expect_raise(parse_schedules, repeated(cx, "define d {", in_schedules[i]), "nested more than 256 deep");
}

CONTEXT_TEST(a_file_cut_anywhere_parses_or_is_refused) {
  static const char ops[] =
      "op f(x[A...(k), 3]; k = 1) -> y[A...]: i32 {\n require k, \"a{k}\\n\"\n table T = [1.5e3]\n"
      " algorithm a when k {\n y[a] = sum(r < 3) x[a, r] outside k[1:]\n for t < 1 { y[a] = 0 } } }";
  static const char schedules[] = "define d(A = 1) { a.b.c(x).d() }\nschedule a: b > c on cpu when x {\n"
                                  " param P = 1 in 1..2\n if P { use d on a.b }\n else { layout x = [0] } }";
  for (int is_op = 0; is_op < 2; is_op++) {
    const char *whole = is_op ? ops : schedules;
    for (int length = 0; length <= (int)strlen(whole); length++) {
      hd_status status =
          hd_protect(cx, is_op ? parse_ops : parse_schedules, hd_format(cx, "%.*s", length, whole));
      assert_true(!status || (whole[length] && hd_status_code(status) == HD_INVALID));
      hd_status_free(status);
    }
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(op_mistakes_are_explained),
      cmocka_unit_test(schedule_mistakes_are_explained),
      cmocka_unit_test(nesting_is_bounded),
      cmocka_unit_test(a_file_cut_anywhere_parses_or_is_refused),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
