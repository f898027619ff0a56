// A plan as C source: its kernels in order in one function, its weights as one constant, and its arena as a
// struct that the caller places.
#include "compiler/export/writers.h"

#include "compiler/codegen/c_source.h"
#include "compiler/export/interface.h"
#include "runtime/flow.h"
#include "runtime/system.h"

#include <inttypes.h>
#include <string.h>

enum {
  ROW_BYTES = 2048, // C promises string literals of 4095 characters, and they compile far sooner than numbers
  ALIGNMENT = 64,
};

typedef struct {
  hd_context *cx;
  const char *name;
  const hd_export_variant *variant;
  const hd_parameter *parameters;
  const hd_export_weight **fixed; // for each input, its values if they are pinned; it is then no parameter
  uint64_t scratch_bytes;
} network;

static const char *signature_of(const network *n) {
  const hd_plan *plan = n->variant->plan;
  hd_text text = {.cx = n->cx};
  hd_text_add(&text, "const char *%s_run(%s_memory *memory", n->name, n->name);
  for (uint32_t at = 0; at < plan->input_count + plan->output_count; at++)
    if (at >= plan->input_count || !n->fixed[at]) hd_text_add(&text, ", %s", n->parameters[at].declaration);
  hd_text_add(&text, ")");
  return hd_text_string(&text);
}

static const char *header_of(const network *n) {
  const hd_plan *plan = n->variant->plan;
  hd_text text = {.cx = n->cx};
  hd_begin_header(&text, n->name, "Link its two C files and the maths library.", "#include <stdint.h>\n");
  for (uint32_t at = 0; at < plan->input_count + plan->output_count; at++) {
    if (at < plan->input_count && n->fixed[at])
      hd_text_line(&text, "// \"%s\" decides a shape, so it keeps the values that it was exported with.",
                   hd_as_comment(n->cx, plan->inputs[at].name));
    else
      hd_describe_parameter(&text, n->name, &n->parameters[at]);
  }
  hd_text_add(
      &text,
      "\n// Working memory, for one run at a time. It must start as zeros, as a static variable does.\n"
      "typedef struct {\n"
      "  uint64_t words[%" PRIu64 "];\n"
      "} %s_memory;\n\n"
      "// Tensors are dense, with the last axis fastest. An output must overlap no other tensor.\n"
      "// Returns NULL, or a message if an index in a gather or scatter is out of range.\n"
      "%s;\n",
      (hd_round_up(plan->arena_bytes, ALIGNMENT) + n->scratch_bytes + ALIGNMENT) / sizeof(uint64_t) + 1,
      n->name, signature_of(n));
  hd_end_header(&text);
  return hd_text_string(&text);
}

// ---- The code ----

// Writes the inside of a string literal, in up to 4 characters a byte, and returns its end. An octal escape
// takes up to three digits, so a short one must not come before a digit. "?" could start a trigraph.
static char *escape(const uint8_t *bytes, size_t count, char *next) {
  for (size_t at = 0; at < count; at++) {
    uint8_t byte = bytes[at];
    if (byte >= ' ' && byte <= '~' && !strchr("\"\\?", byte)) {
      *next++ = (char)byte;
      continue;
    }
    bool is_before_digit = at + 1 < count && bytes[at + 1] >= '0' && bytes[at + 1] <= '9';
    *next++ = '\\';
    for (int shift = 6; shift >= 0; shift -= 3)
      if (is_before_digit || byte >> shift || !shift) *next++ = (char)('0' + (byte >> shift & 7));
  }
  return next;
}

static const char *as_literal(hd_context *cx, const char *text) {
  size_t count = strnlen(text, ROW_BYTES);
  char *literal = hd_alloc(cx, 4 * count + 1, 1);
  escape((const uint8_t *)text, count, literal);
  return literal;
}

static const char *argument_of(const network *n, const hd_plan_argument *argument) {
  const char *start = "weights", *constant = "const ";
  uint64_t offset = argument->offset;
  switch ((hd_region)argument->region) {
  case HD_REGION_SIZES: hd_raise(n->cx, HD_UNSUPPORTED, "C source cannot hold a range of sizes");
  case HD_REGION_VARIABLE: hd_raise(n->cx, HD_UNSUPPORTED, "C source cannot hold parameters");
  case HD_REGION_WEIGHTS: offset += n->variant->weights.items[argument->index]->offset; break;
  case HD_REGION_ARENA: start = "arena", constant = ""; break;
  case HD_REGION_FAULTS: start = "(uchar *)faults", constant = ""; break;
  case HD_REGION_INPUT:
    if (n->fixed[argument->index])
      offset += n->fixed[argument->index]->offset;
    else
      start = hd_format(n->cx, "(const uchar *)%s", n->parameters[argument->index].name);
    break;
  case HD_REGION_OUTPUT:
    start =
        hd_format(n->cx, "(uchar *)%s", n->parameters[n->variant->plan->input_count + argument->index].name);
    constant = "";
    break;
  }
  return hd_format(n->cx, "(%svoid *)(%s + %" PRIu64 ")", constant, start, offset);
}

static void add_call(const network *n, const hd_plan_launch *launch, hd_text *text) {
  hd_text_add(text, "  // %s.\n  %s(", hd_as_comment(n->cx, launch->label), launch->entry);
  for (uint32_t at = 0; at < launch->argument_count; at++)
    hd_text_add(text, "\n      %s,", argument_of(n, &launch->arguments[at]));
  hd_text_add(text, "\n      scratch);\n");
}

static void add_fault_checks(const network *n, hd_text *text) {
  const hd_plan *plan = n->variant->plan;
  for (uint32_t at = 0; at < plan->fault_count; at++)
    if (*plan->fault_messages[at])
      hd_text_add(text, "  if (faults[%u]) return \"%s\";\n", at,
                  as_literal(n->cx, plan->fault_messages[at]));
}

// C source has no range of sizes, and so no formulas.
static const char *operand_of(const network *n, hd_plan_operand operand) {
  return hd_format(n->cx, operand.kind == HD_OPERAND_WORD ? "faults[%" PRId64 "]" : "INT64_C(%" PRId64 ")",
                   operand.value < 0 ? 0 : operand.value);
}

static void add_step(const network *n, uint32_t number, hd_text *text) {
  const hd_plan_step *steps = n->variant->plan->steps, *step = &steps[number];
  const char *condition = operand_of(n, step->condition);
  switch ((hd_step_kind)step->kind) {
  case HD_STEP_IF: hd_text_add(text, "  if (%s) {\n", condition); return;
  case HD_STEP_ELSE: hd_text_add(text, "  } else {\n"); return;
  case HD_STEP_LOOP:
    hd_text_add(text, "  for (int64_t left%u = %s ? %s : 0; left%u > 0; left%u--) {\n", number, condition,
                operand_of(n, step->trips), number, number);
    return;
  case HD_STEP_END: break;
  }
  for (const hd_plan_step *opener = steps; opener < step; opener++) {
    if (opener->kind != HD_STEP_LOOP || opener->partner != number) continue;
    add_fault_checks(n, text);
    hd_text_add(text, "  if (!%s) break;\n", condition);
  }
  hd_text_add(text, "  }\n");
}

static const char *entry_point_of(const network *n) {
  const hd_plan *plan = n->variant->plan;
  hd_text text = {.cx = n->cx};
  hd_text_add(&text,
              "%s {\n"
              "  const uchar *const weights = (const uchar *)%s_weights;\n"
              "  uchar *const arena = (uchar *)memory + -(uintptr_t)memory %% %d;\n"
              "  uchar *const scratch = arena + %" PRIu64 ";\n",
              signature_of(n), n->name, ALIGNMENT, hd_round_up(plan->arena_bytes, ALIGNMENT));
  if (plan->fault_count) hd_text_add(&text, "  int64_t faults[%u] = {0};\n", plan->fault_count);
  for (uint32_t run = 0; run <= plan->step_count; run++) {
    for (uint32_t at = hd_run_begin(plan, run); at < hd_run_end(plan, run); at++)
      add_call(n, &plan->launches[at], &text);
    if (run < plan->step_count) add_step(n, run, &text);
  }
  add_fault_checks(n, &text);
  hd_text_add(&text, "  return 0;\n}\n");
  return hd_text_string(&text);
}

static void write_code(const network *n, const char *weights, hd_new_file *code) {
  const hd_plan *plan = n->variant->plan;
  hd_new_file_add_text(code,
                       hd_format(n->cx, "// The kernels of \"%s\".\n#include \"%s.h\"\n\n%sextern %s;\n\n",
                                 n->name, n->name, hd_portable_prelude, weights));
  for (uint32_t at = 0; at < plan->module_count; at++) {
    hd_new_file_add_text(code, plan->modules[at].code);
    hd_new_file_add_text(code, "\n");
  }
  hd_new_file_add_text(code, entry_point_of(n));
}

// ---- The weights ----

static void write_row(const uint8_t *bytes, hd_new_file *file) {
  char line[4 * ROW_BYTES + 8] = "\"";
  char *next = stpcpy(escape(bytes, ROW_BYTES, line + 1), "\",\n");
  hd_new_file_add(file, line, (size_t)(next - line));
}

static void write_weights(const hd_export_contents *contents, const network *n, const char *declaration,
                          hd_new_file *file) {
  hd_new_file_add_text(
      file, hd_format(n->cx,
                      "// The packed weights of \"%s\". Each string fills its row, and so has no NUL.\n"
                      "#if __GNUC__ >= 15 || __clang_major__ >= 21\n"
                      "#pragma GCC diagnostic ignored \"-Wunterminated-string-initialization\"\n"
                      "#endif\n"
                      "extern %s;\n%s = {\n",
                      n->name, declaration, declaration));
  uint8_t row[ROW_BYTES];
  size_t used = 0;
  HD_EACH (weight, contents->weights) {
    for (uint64_t at = 0; at < (*weight)->size; at += HD_PLAN_ALIGNMENT) {
      memcpy(row + used, (const char *)(*weight)->data + at, HD_PLAN_ALIGNMENT);
      used = (used + HD_PLAN_ALIGNMENT) % ROW_BYTES;
      if (!used) write_row(row, file);
    }
  }
  memset(row + used, 0, ROW_BYTES - used);
  write_row(row, file);
  hd_new_file_add_text(file, "};\n");
}

void hd_write_c(hd_export_contents *contents, const char *name, hd_new_file *header, hd_new_file *code,
                hd_new_file *weights) {
  hd_context *cx = contents->cx;
  const hd_export_variant *variant = contents->variants.items[0];
  const hd_plan *plan = variant->plan;
  network n = {cx,
               name,
               variant,
               hd_parameters_of(cx, plan),
               HD_ARRAY(cx, const hd_export_weight *, plan->input_count),
               0};
  for (uint32_t at = 0; at < plan->input_count; at++)
    if (variant->values[at].roles)
      n.fixed[at] = hd_contents_add_weight(contents, variant->values[at].data, variant->values[at].size);
  for (uint32_t at = 0; at < plan->launch_count; at++)
    if (plan->launches[at].scratch_bytes > n.scratch_bytes)
      n.scratch_bytes = plan->launches[at].scratch_bytes;
  const char *declaration = hd_format(cx, "_Alignas(%d) const unsigned char %s_weights[%" PRIu64 "][%d]",
                                      ALIGNMENT, name, contents->weight_bytes / ROW_BYTES + 1, ROW_BYTES);
  hd_new_file_add_text(header, header_of(&n));
  write_code(&n, declaration, code);
  write_weights(contents, &n, declaration, weights);
}
