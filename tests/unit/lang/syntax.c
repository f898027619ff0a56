// The parsers, their printers, and compile-time evaluation.
#include "tests/support/harness.h"
#include "tests/support/op_runner.h"

#include "compiler/base/builtin.h"
#include "compiler/base/text.h"
#include "compiler/lang/library.h"
#include "compiler/lang/parser.h"
#include "compiler/lang/schedule_file.h"

#include <string.h>

static const hd_syntax *parse(hd_context *cx, const char *text) {
  hd_parser parser = hd_parser_open(cx, &(hd_source){"test", text});
  const hd_syntax *syntax = hd_parse_expression(&parser);
  assert_int_equal(parser.next->kind, HD_TOKEN_END);
  return syntax;
}

CONTEXT_TEST(constants_evaluate) {
  static const char *const cases[][2] = {
      {"1 + 2 * 3 - 4", "3"},
      {"[-7 / 2, -7 % 2, 7 / -2, 7 % -2]", "[-4, 1, -4, -1]"},
      {"[1 / 2.0, 1.25e1, 25E-2, 0.1 + 0.2]", "[0.5, 12.5, 0.25, 0.30000000000000004]"},
      {"L * 2 + [1, 0, 0]", "[5, 6, 10]"},
      {"[L, [], (7, 8)]", "[2, 3, 5, 7, 8]"},
      {"[L[0], L[-1], L[1:], L[:-2], L[5:], L[[2, 0]]]", "[2, 5, 3, 5, 2, 5, 2]"},
      {"L[1:2]", "[3]"},
      {"N[3]", "12"},
      {"[len(L), prod(L), total(L), min(L), max(L), prod([]), all(L > 2), any(L > 2)]",
       "[3, 30, 10, 2, 5, 1, 0, 1]"},
      {"[range(3), range(5, 7), range(-1)]", "[0, 1, 2, 5, 6]"},
      {"[min(L, 3), max(1, 9, 4), clamp(L, 3, 4)]", "[2, 3, 3, 9, 3, 3, 4]"},
      {"L > 2 ? L : 0", "[0, 3, 5]"},
      {"[ceil_div(7, 2), ceil_div(-7, 2), ceil_div(7, -2), round_up(N, 8), gcd(N, 18)]",
       "[4, -3, -3, 16, 6]"},
      {"divisor([12, 12, 12, 97, 1000, 0], [5, 6, 99, 50, 64, 4])", "[4, 6, 12, 1, 50, 1]"},
      {"[floor_pow2([0, 1, 7, 8]), ceil_pow2([0, 1, 7, 8, 9])]", "[1, 1, 4, 8, 1, 1, 8, 8, 16]"},
      {"[ravel([1, 2, 3], L), unravel(28, L)]", "[28, 1, 2, 3]"},
      {"[floor(2.7), ceil(-2.7), round(2.5), abs(-3), pow(3, 4), shift_left(1, 40) / pow(2, 39)]",
       "[2, -2, 2, 3, 81, 2]"},
      {"[sqrt(16), pow(2, -1)]", "[4.0, 0.5]"},
      {"[cast(2.9, i64), cast(300, u8), highest(i8), lowest(u16)]", "[2, 44, 127, 0]"},
      {"[cast(0.1, f16), lowest(f32)]", "[0.0999755859375, -inf]"},
      {"[type == f32, type != \"f32\", typeof(1) == i64]", "[1, 0, 1]"},
      {"N > 0 ? f16 : 1 / 0", "\"f16\""},
      {"[false and missing, true or 1 / 0, not N < 3, 2 and 3]", "[0, 1, 1, 1]"},
      {"conv.stride + 1", "3"},
      {"\"a\\\"b\\\\ \\t\xC3\xA9\"", "\"a\\\"b\\\\ \\t\xC3\xA9\""},
  };
  hd_bindings bindings = {0};
  HD_PUSH(cx, bindings, (hd_binding){"N", hd_constant_integer(cx, 1)});
  HD_PUSH(cx, bindings, (hd_binding){"N", hd_constant_integer(cx, 12)});
  HD_PUSH(cx, bindings, (hd_binding){"L", hd_constant_integers(cx, (int64_t[]){2, 3, 5}, 3)});
  HD_PUSH(cx, bindings, (hd_binding){"type", hd_constant_word(cx, "f32")});
  HD_PUSH(cx, bindings, (hd_binding){"conv.stride", hd_constant_integer(cx, 2)});
  for (int i = 0; i < HD_COUNT(cases); i++)
    assert_string_equal(hd_constant_print(cx, hd_syntax_evaluate(cx, parse(cx, cases[i][0]), &bindings)),
                        cases[i][1]);
}

// ---- Printed expressions parse back ----

static bool is_same_tree(const hd_syntax *a, const hd_syntax *b) {
  if (!a || !b) return a == b;
  if (a->kind != b->kind || a->count != b->count || a->integer != b->integer || a->real != b->real)
    return false;
  if (a->kind > HD_SYNTAX_REAL && a->text && strcmp(a->text, b->text) != 0) return false;
  for (int i = 0; i < a->count; i++)
    if (!is_same_tree(a->items[i], b->items[i])) return false;
  return true;
}

// Each '$' of a form becomes a random expression in parentheses.
static const char *random_expression(hd_context *cx, uint64_t *seed, int depth) {
  static const char *const leaves[] = {"a", "1", "2.5e-7", "\"s\\n\"", "()", "[]"};
  static const char *const forms[] = {
      "$ + $",  "$ - $", "$ * $",       "$ / $",       "$ < $",          "$ == $",   "$ and $",
      "$ or $", "-$",    "not $",       "$.b",         "($,)",           "$[$, $:]", "$ ? $ : $",
      "[$, $]", "$[:$]", "f($, k = $)", "$ outside $", "sum(i, j < $) $"};
  if (!depth) return leaves[random_between(seed, 0, HD_COUNT(leaves) - 1)];
  hd_text text = {.cx = cx};
  for (const char *c = forms[random_between(seed, 0, HD_COUNT(forms) - 1)]; *c; c++) {
    if (*c == '$')
      hd_text_add(&text, "(%s)", random_expression(cx, seed, (int)random_between(seed, 0, depth - 1)));
    else
      hd_text_add(&text, "%c", *c);
  }
  return hd_text_string(&text);
}

CONTEXT_TEST(random_expressions_round_trip) {
  uint64_t seed = 7;
  for (int trial = 0; trial < 3000; trial++) {
    const char *written = random_expression(cx, &seed, 5), *printed = hd_syntax_print(cx, parse(cx, written));
    if (!is_same_tree(parse(cx, written), parse(cx, printed)))
      fail_msg("%s was printed as %s", written, printed);
  }
}

// ---- Files ----

static const char *reprint_op(hd_context *cx, const char *text, const char *name) {
  return hd_op_print(cx, hd_library_find(library_with(cx, text), name));
}

static const char *reprint_schedules(hd_context *cx, const char *text) {
  return hd_schedule_file_print(cx, hd_schedule_file_parse(cx, &(hd_source){"test.sched", text}));
}

CONTEXT_TEST(built_in_ops_round_trip) {
  int count;
  const hd_op *const *ops = hd_library_ops(library_with(cx, ""), &count);
  hd_text all = {.cx = cx};
  for (int i = 0; i < count; i++) hd_text_add(&all, "%s", hd_op_print(cx, ops[i]));
  const hd_library *again = library_with(cx, hd_text_string(&all));
  assert_true(count > 0);
  for (int i = 0; i < count; i++) {
    const hd_op *op = hd_library_find(again, hd_op_name(ops[i]));
    assert_string_equal(op->where.source->path, "test.op");
    assert_string_equal(hd_op_print(cx, op), hd_op_print(cx, ops[i]));
  }
}

CONTEXT_TEST(built_in_schedules_round_trip) {
  for (const hd_source *source = hd_builtin_schedules; source->path; source++) {
    const char *printed = hd_schedule_file_print(cx, hd_schedule_file_parse(cx, source));
    assert_string_equal(reprint_schedules(cx, printed), printed);
  }
}

CONTEXT_TEST(every_statement_prints_as_written) {
  static const char text[] = "op f(x[A...(k), 3], s[]; k, how = \"a\") -> y[A..., 2 * N]: i32, z {\n"
                             "  N = 2\n"
                             "  require k > 0, \"k is {k}\"\n"
                             "  table T = [[1, 0.5]]\n"
                             "  a, b = g(x, k = 1)\n"
                             "  algorithm one(T = 2 * k, S = T) when k == 1 {\n"
                             "    y[(a, n), j < 2] = (sum(r) x[a, r] outside 0) / 2\n"
                             "    for t < 3, u {\n"
                             "      y[t] = 1\n"
                             "    }\n"
                             "  }\n"
                             "}\n";
  assert_string_equal(reprint_op(cx, text, "f"), text);
}

CONTEXT_TEST(every_command_prints_as_written) {
  static const char text[] = "version 1\n"
                             "\n"
                             "define tiles(BM, BN = BM / 2) {\n"
                             "  matmul.y.acc.split(m[-1], mo, mi, BM / 2).reorder(m[:-1], n)\n"
                             "  layout.unroll(i)\n"
                             "}\n"
                             "\n"
                             "schedule first: conv > relu on cuda, opencl when sm >= 80 and type == f16 {\n"
                             "  param A = 4 in {2, 4}\n"
                             "  param B = min(N, 3) in 2..N + 1\n"
                             "  let C = [1, 2]\n"
                             "  require A * B <= 64\n"
                             "  algorithm gemm\n"
                             "  algorithm tiles(T = A + 1)\n"
                             "  layout x, first.y = [0, 2, 3, 1]\n"
                             "  if A > 2 {\n"
                             "    use tiles(A, BN = 2) on first.matmul\n"
                             "  } else if B {\n"
                             "    use other()\n"
                             "  } else {\n"
                             "    y.compute_at(matmul.y, n)\n"
                             "  }\n"
                             "}\n"
                             "\n"
                             "schedule * on cpu {\n"
                             "}\n"
                             "\n"
                             "schedule layer \"a \\\"b\\\"/c\" on cpu {\n"
                             "}\n";
  assert_string_equal(reprint_schedules(cx, text), text);
}

CONTEXT_TEST(files_read_alike_however_they_are_saved) {
  assert_string_equal(
      reprint_op(cx,
                 "\xEF\xBB\xBF# caf\xC3\xA9\r\nversion 1\r\n\r\nop f(x[I])\r\n\t-> y[I]\r\n{\r\n"
                 "\ty[i] =\r\n\t\tx[i] +  # more\r\n\t\t1\r\n\t\t- (2\r\n)\r\n}",
                 "f"),
      "op f(x[I]) -> y[I] {\n  y[i] = x[i] + 1 - 2\n}\n");
  assert_string_equal(reprint_op(cx, "# old\rop f(x[I]) -> y[I] {\r\xC2\xA0y[i] = x[i]\r}\r", "f"),
                      "op f(x[I]) -> y[I] {\n  y[i] = x[i]\n}\n");
  assert_string_equal(
      reprint_schedules(cx, "\xEF\xBB\xBFschedule * on cpu\r\n  when a {\r\n\ty.a(i)\r\n\t # why\r\n\r\n"
                            "\t .b(j)\r\n\tif a { z.c() }\r\n\telse { use d }\r\n}\r\n"),
      reprint_schedules(cx,
                        "schedule * on cpu when a {\ny.a(i).b(j)\nif a {\nz.c()\n} else {\nuse d()\n}\n}"));
}

CONTEXT_TEST(a_directive_chain_has_its_stage_and_calls) {
  hd_schedule_file *file =
      hd_schedule_file_parse(cx, &(hd_source){"s", "schedule conv on cpu {\n  use.acc.f(a)\n    .g()\n}"});
  const hd_command *command = file->rules.items[0]->commands.items[0];
  assert_int_equal(command->kind, HD_COMMAND_DIRECTIVES);
  assert_int_equal(command->value->kind, HD_SYNTAX_PATH);
  assert_string_equal(hd_syntax_print(cx, command->value), "use.acc");
  assert_string_equal(hd_syntaxes_print(cx, command->items), "f(a), g()");
  assert_int_equal(command->items.items[1]->where.line, 3);
  assert_int_equal(command->items.items[1]->where.column, 6);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(constants_evaluate),
      cmocka_unit_test(random_expressions_round_trip),
      cmocka_unit_test(built_in_ops_round_trip),
      cmocka_unit_test(built_in_schedules_round_trip),
      cmocka_unit_test(every_statement_prints_as_written),
      cmocka_unit_test(every_command_prints_as_written),
      cmocka_unit_test(files_read_alike_however_they_are_saved),
      cmocka_unit_test(a_directive_chain_has_its_stage_and_calls),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
