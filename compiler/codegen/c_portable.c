// The dialect of C11 for any compiler, and its vector statements.
//
// A vector statement is a block that is right both ways: with the vector types of GCC and Clang, where it
// runs once, and with scalars, where it is a loop over the lanes.
//
//   y[i + lane] = a * x[j + lane]    =>    HD_LANES(8) {
//                                            const hd_float8 t1 = HD_ALL(float8, a) * HD_AT(8, x + j);
//                                            HD_AT(8, y + i) = t1;
//                                          }
//
// Whatever has no such form is computed before the block, lane by lane.
#include "compiler/codegen/c_emitter.h"
#include "compiler/codegen/c_source.h"

// ---- The dialect ----

const char hd_portable_prelude[] =
    "#include <math.h>\n"
    "#include <stdbool.h>\n"
    "#include <stdint.h>\n\n"
    "_Static_assert(sizeof(short) == 2 && sizeof(int) == 4 && sizeof(double) == 8, \"the usual sizes are "
    "needed\");\n"
    "#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__\n"
    "#error \"The weights are little-endian.\"\n"
    "#endif\n"
    "#ifdef __FAST_MATH__\n"
    "#error \"-ffast-math breaks the rounding that exp and tanh rely on: add -fno-fast-math for this "
    "file.\"\n"
    "#endif\n\n"
    "#define uchar uint8_t\n"
    "#define ushort uint16_t\n"
    "#define uint unsigned\n"
    "#define ulong uint64_t\n"
    "typedef union { uint bits; float real; } hd_single;\n"
    "typedef union { ulong bits; double real; } hd_double;\n\n"
    "#ifdef __GNUC__\n"
    "#define HD_KERNEL static __attribute__((noinline)) void\n"
    "#define HD_PREFETCH(address) __builtin_prefetch(address, 0, 2)\n"
    "// A kernel may have no use for its scratch memory, and its guards may be needless, or keep it in its "
    "arrays.\n"
    "#pragma GCC diagnostic ignored \"-Wunused-parameter\"\n"
    "#pragma GCC diagnostic ignored \"-Wunused-variable\"\n"
    "#pragma GCC diagnostic ignored \"-Warray-bounds\"\n"
    "#pragma GCC diagnostic ignored \"-Wtype-limits\"\n"
    "#else\n"
    "#define HD_KERNEL static void\n"
    "#define HD_PREFETCH(address) (void)0\n"
    "#endif\n"
    "#if defined(__GNUC__) && !defined(__clang__)\n"
    "#pragma GCC diagnostic ignored \"-Wmaybe-uninitialized\"\n"
    "#pragma GCC optimize(\"fp-contract=fast\")\n"
    "#endif\n\n"
    "// Define HD_NO_VECTORS for standard C alone.\n"
    "#if (__GNUC__ >= 9 || defined(__clang__)) && __FLT_EVAL_METHOD__ != 2 && !defined(HD_NO_VECTORS)\n"
    "#define HD_VECTOR(n) __attribute__((vector_size(4 * n), aligned(4), may_alias))\n"
    "#define HD_LANES(n)\n"
    "#define HD_AT(n, address) (*(hd_float##n *)(address))\n"
    "#define HD_ALL(type, x) ((x) - (hd_##type){0})\n"
    "#define HD_EACH(type, ...) ((hd_##type){__VA_ARGS__})\n"
    "#define HD_PICK(type, n, mask, a, b) ((hd_##type)(((mask) & (hd_int##n)(a)) | (~(mask) & "
    "(hd_int##n)(b))))\n"
    "#define HD_BITS(n, x) ((hd_int##n)(x))\n"
    "#define HD_REAL(n, x) ((hd_float##n)(x))\n"
    "#define HD_TO_FLOAT(n, x) __builtin_convertvector(x, hd_float##n)\n"
    "#else\n"
    "#define HD_VECTOR(n)\n"
    "#define HD_LANES(n) for (int lane = 0; lane < n; lane++)\n"
    "#define HD_AT(n, address) (address)[lane]\n"
    "#define HD_ALL(type, x) (x)\n"
    "#define HD_EACH(type, ...) ((const hd_##type[]){__VA_ARGS__})[lane]\n"
    "#define HD_PICK(type, n, mask, a, b) ((mask) ? (a) : (b))\n"
    "#define HD_BITS(n, x) ((int)(hd_single){.real = x}.bits)\n"
    "#define HD_REAL(n, x) ((hd_single){(uint)(x)}.real)\n"
    "#define HD_TO_FLOAT(n, x) ((float)(x))\n"
    "#endif\n"
    "#define HD_TYPES(n) \\\n"
    "  typedef float hd_float##n HD_VECTOR(n); \\\n"
    "  typedef int hd_int##n HD_VECTOR(n); \\\n"
    "  typedef uint hd_uint##n HD_VECTOR(n)\n"
    "HD_TYPES(4);\n"
    "HD_TYPES(8);\n"
    "HD_TYPES(16);\n\n";

const hd_c_dialect hd_portable_dialect = {
    .prelude = "",
    .kernel = "HD_KERNEL $0",
    .parameter = "$0restrict $1",
    .global = "",
    .shared = "",
    .i8 = "int8_t",
    .i64 = "int64_t",
    .long_suffix = "ll",
    .single_suffix = "f",
    .fma = {"($0 * $1 + $2)", "($0 * $1 + $2)"},
    .from_bits = {"(hd_single){(uint)$0}.real", "(hd_double){(ulong)$0}.real"},
    .to_bits = {"(hd_single){.real = $0}.bits", "(hd_double){.real = $0}.bits"},
    .prefetch = "HD_PREFETCH($0);",
};

// ---- Vector statements ----

typedef struct {
  hd_c_emitter *e;
  hd_expr lane;
  int count;
  hd_rewriter *at; // for each lane, puts its number in place of `lane`
  hd_text lines;   // of the block
  hd_map vectors;  // hd_expr to its name
  hd_exprs loads;  // those that the block itself does
} block;

// f32 is a float, and i32, a bool and a small index are ints. A bool's lanes are all ones or all zeros.
static bool has_vector(hd_expr x) {
  return x->type == HD_F32 || x->type == HD_I32 || x->type == HD_BOOL ||
         (x->type == HD_INDEX && hd_fits_32_bits(x));
}

static const char *type_of(const block *b, hd_expr x) {
  return hd_format(b->e->cx, "%s%d", x->type == HD_F32 ? "float" : "int", b->count);
}

// $0, $1 and $2 are the operands, $3 is the number of lanes, and $4 the result's type.
static const char *pattern_of(hd_expr x) {
  static const char *const shared[HD_ATAN + 1] = {[HD_MIN] = "HD_PICK($4, $3, $1 < $0, $1, $0)",
                                                  [HD_MAX] = "HD_PICK($4, $3, $1 > $0, $1, $0)",
                                                  [HD_SELECT] = "HD_PICK($4, $3, $0, $1, $2)",
                                                  [HD_LT] = "$0 < $1",
                                                  [HD_LE] = "$0 <= $1",
                                                  [HD_EQ] = "$0 == $1",
                                                  [HD_NOT] = "$0 == 0",
                                                  [HD_AND] = "$0 & $1",
                                                  [HD_OR] = "$0 | $1"};
  static const char *const floats[HD_ATAN + 1] = {
      [HD_ADD] = "$0 + $1",        [HD_SUB] = "$0 - $1",
      [HD_MUL] = "$0 * $1",        [HD_DIV] = "$0 / $1",
      [HD_FMA] = "$0 * $1 + $2",   [HD_NEG] = "-$0",
      [HD_ROUNDED] = HD_C_ROUNDED, [HD_ABS] = "HD_REAL($3, HD_BITS($3, $0) & 0x7FFFFFFF)"};
  static const char *const integers[HD_ATAN + 1] = {[HD_ADD] = "(hd_int$3)((hd_uint$3)$0 + (hd_uint$3)$1)",
                                                    [HD_SUB] = "(hd_int$3)((hd_uint$3)$0 - (hd_uint$3)$1)",
                                                    [HD_SHIFT_LEFT] =
                                                        "(hd_int$3)((hd_uint$3)$0 << (hd_uint$3)($1 & 31))",
                                                    [HD_SHIFT_RIGHT] = "$0 >> ($1 & 31)",
                                                    [HD_BIT_AND] = "$0 & $1",
                                                    [HD_BIT_OR] = "$0 | $1",
                                                    [HD_BIT_XOR] = "$0 ^ $1"};
  if (!x->count || x->kind == HD_LOAD || ((x->kind == HD_AND || x->kind == HD_OR) && x->count != 2))
    return NULL;
  for (int i = 0; i < x->count; i++)
    if (!has_vector(x->args[i])) return NULL;
  hd_dtype from = x->args[0]->type;
  if (from == HD_BOOL && x->kind != HD_SELECT && x->kind != HD_NOT && x->kind != HD_AND && x->kind != HD_OR)
    return NULL;
  if ((x->kind == HD_MIN || x->kind == HD_MAX) && x->type == HD_F32 && !hd_is_number(x->args[1]))
    return x->kind == HD_MIN ? "HD_PICK($4, $3, ($1 < $0) | ($1 != $1), $1, $0)"
                             : "HD_PICK($4, $3, ($1 > $0) | ($1 != $1), $1, $0)";
  if (x->kind == HD_BITCAST) return from == HD_F32 ? "HD_BITS($3, $0)" : "HD_REAL($3, $0)";
  if (x->kind == HD_CAST) return x->type == HD_F32 && from != HD_F32 ? "HD_TO_FLOAT($3, $0)" : NULL;
  return shared[x->kind]     ? shared[x->kind]
         : x->type == HD_F32 ? floats[x->kind]
         : x->type == HD_I32 ? integers[x->kind]
                             : NULL;
}

static const char *scalar(const block *b, hd_expr x) {
  hd_c_count_use(b->e, x);
  const char *text = hd_c_emit_named(b->e, x).text;
  return x->type == HD_BOOL ? hd_format(b->e->cx, "-(int)%s", text) : text;
}

static const char *lane_by_lane(const block *b, hd_expr x) {
  hd_text values = {.cx = b->e->cx};
  for (int lane = 0; lane < b->count; lane++)
    hd_text_item(&values, scalar(b, hd_rewrite(b->e->cx, &b->at[lane], x)));
  return hd_format(b->e->cx, "HD_EACH(%s, %s)", type_of(b, x), hd_text_string(&values));
}

// NULL unless the lanes' elements follow each other, and all or none of them are wanted.
static const char *dense_run(const block *b, const hd_array *buffer, hd_expr index, hd_expr predicate) {
  hd_context *cx = b->e->cx;
  int64_t stride;
  hd_expr first;
  if (buffer->type != HD_F32 || !hd_split_stride(cx, index, b->lane, &stride, &first) || stride != 1 ||
      hd_depends(cx, predicate, b->lane))
    return NULL;
  return hd_format(cx, "HD_AT(%d, %s)", b->count, hd_c_address(b->e, buffer, first));
}

static const char *load_vector(block *b, hd_expr load) {
  const char *run = dense_run(b, load->buffer, load->args[0], load->args[1]);
  if (!run) return lane_by_lane(b, load);
  HD_PUSH(b->e->cx, b->loads, load);
  if (hd_is_true(load->args[1])) return run;
  return HD_C_FILL(b->e, "$0 ? (hd_$2)$1 : (hd_$2){0}", hd_c_emit_named(b->e, load->args[1]).text, run,
                   type_of(b, load));
}

// Returns the name of a vector in the block.
static const char *widen(block *b, hd_expr x) {
  hd_c_emitter *e = b->e;
  const char *name = hd_map_get(&b->vectors, x), *type = type_of(b, x), *value;
  if (name) return name;
  if (!hd_depends(e->cx, x, b->lane)) {
    value = hd_format(e->cx, "HD_ALL(%s, %s)", type, scalar(b, x));
  } else if (pattern_of(x)) {
    const char *parts[5] = {[3] = hd_format(e->cx, "%d", b->count), [4] = type};
    for (int i = 0; i < x->count; i++) parts[i] = widen(b, x->args[i]);
    value = hd_c_fill(e, pattern_of(x), parts);
  } else {
    value = x->kind == HD_LOAD ? load_vector(b, x) : lane_by_lane(b, x);
  }
  name = hd_c_temporary(e);
  hd_text_line(&b->lines, "const hd_%s %s = %s;", type, name, value);
  hd_map_put(e->cx, &b->vectors, x, name);
  return name;
}

// Whether a loop over the lanes might load what an earlier lane has stored.
static bool may_read_own_results(const block *b, const hd_store *store) {
  HD_EACH (load, b->loads) {
    if ((*load)->buffer != store->buffer) continue;
    hd_expr behind = hd_sub(b->e->cx, store->index, (*load)->args[0]);
    if (behind->hi > 0 && behind->lo < b->count) return true;
  }
  return false;
}

bool hd_c_emit_lanes(hd_c_emitter *e, const hd_store *store) {
  hd_context *cx = e->cx;
  int count = store->lane && store->lane->hi < 16 ? (int)store->lane->hi + 1 : 1;
  if (e->dialect != &hd_portable_dialect || store->buffer->type != HD_F32 ||
      (count != 4 && count != 8 && count != 16))
    return false;
  block b = {e, store->lane, count, HD_ARRAY(cx, hd_rewriter, count),
             .lines = {.cx = cx, .indent = e->code.indent + 1}};
  for (int lane = 0; lane < count; lane++)
    b.at[lane] = hd_substitution(cx, &b.lane, (hd_expr[]){hd_index(cx, lane)}, 1);
  const char *value = widen(&b, store->value), *place = NULL;
  if (!may_read_own_results(&b, store)) place = dense_run(&b, store->buffer, store->index, store->predicate);

  // Any other store goes through an array, and from there lane by lane.
  hd_store rest = {0};
  if (!place) {
    hd_array *results = HD_NEW(cx, hd_array);
    *results = (hd_array){hd_c_temporary(e), HD_F32, HD_PRIVATE, .elements = count, .alignment = 4};
    hd_map_put(cx, &e->arrays, results, results->name);
    hd_text_line(&e->code, "float %s[%d];", results->name, count);
    place = dense_run(&b, results, b.lane, hd_bool(cx, true));
    rest = *store;
    rest.value = hd_load(cx, results, b.lane, hd_bool(cx, true));
  }
  hd_text_line(&e->code, "HD_LANES(%d) {\n%s%*s%s = %s;", count, hd_text_string(&b.lines), 2 * b.lines.indent,
               "", place, value);
  hd_text_line(&e->code, "}");
  if (rest.value) hd_c_emit_store(e, &rest);
  return true;
}
