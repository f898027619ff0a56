// What the files that write C share.
//
// Every dialect knows the types uchar, ushort, uint and ulong, of which the last has 64 bits. 16-bit floats
// are ushort. An index is an int, or has 64 bits where its bounds need one. The routine's own names end in an
// underscore, which keeps them apart from keywords, built-in names and temporaries.
#ifndef HEDDLE_CODEGEN_C_EMITTER_H
#define HEDDLE_CODEGEN_C_EMITTER_H

#include "compiler/base/text.h"
#include "compiler/codegen/legalize.h"

// Definitions that go before a kernel only if it uses them.
typedef enum {
  HD_C_F64,
  HD_C_F16,         // hd_from_f16 and hd_to_f16
  HD_C_BF16,        // hd_to_bf16
  HD_C_QUICK,       // hd_exp2 and hd_reciprocal
  HD_C_EXTREMES,    // hd_min and hd_max, which are NaN if an operand is
  HD_C_PAIRS,       // hd_half, and the types of hd_c_emit_pairs
  HD_C_VECTOR,      // the types of `vector_type`
  HD_C_EARLY_FETCH, // what `early_fetch` calls
  HD_C_WIDE,        // hd_float4, hd_float8 and hd_float16, which need no alignment
  HD_C_MAP,         // hd_map
  HD_C_FEATURE_COUNT,
} hd_c_feature;

typedef struct hd_c_emitter hd_c_emitter;

// Spellings that take arguments are templates, in which $0, $1 and so on stand for them.
typedef struct {
  const char *prelude;
  const char *features[HD_C_FEATURE_COUNT];
  const char *kernel;           // name, threads
  const char *parameter;        // pointer type, name
  const char *offset_parameter; // likewise, for an argument that lies in an earlier one's buffer
  const char *argument; // pointer type, name, its base's name: makes the pointer from parameters; or NULL
  const char *global, *shared; // qualifiers of pointers
  const char *shared_memory;   // bytes: declares the array `shared_memory`
  const char *task, *thread, *barrier;
  const char *global_barrier; // one that orders global memory too
  const char *i8, *i64, *long_suffix;
  const char *rolled;        // keeps the loop after it from being unrolled; or NULL
  const char *single_suffix; // of the names of functions on floats
  const char *fma[2];        // a, b, c: for f32 and f64, as with the next two
  const char *from_bits[2], *to_bits[2];
  const char *vector_type;    // element type, length; NULL where memory is accessed by elements
  const char *vector_element; // vector, place in decimal, place in hexadecimal
  const char *vector_value;   // vector type, elements
  const char *vector_zero;    // vector type
  const char *prefetch;       // address in global memory; or NULL
  // Asynchronous copies, or NULL. The bytes past those read become zeros.
  const char *(*copy)(hd_c_emitter *e, const char *to, const char *from, int bytes, const char *bytes_read);
  // For blocks that may start before those that they depend on have ended, or NULL.
  const char *early_parameter; // as `parameter`, for memory that those, or other threads, may write meanwhile
  const char *early_fetch;     // weights, bytes, blocks that share the work: has the cache fetch them
  const char *await_earlier, *start_later;
  const char *commit, *wait; // the latter takes the groups that may be pending
} hd_c_dialect;

extern const hd_c_dialect hd_cuda_dialect, hd_opencl_dialect, hd_portable_dialect;

// A stretch of code. The temporaries declared in it can be used again while it is open.
typedef struct hd_c_scope {
  struct hd_c_scope *outer;
  bool is_open;
} hd_c_scope;

typedef struct {
  const char *text;
  bool is_primary; // whether it can be an operand without parentheses
  bool is_name;    // whether it costs nothing to repeat
  int depth;       // of the innermost loop that changes it
  const hd_c_scope *scope;
} hd_c_value;

struct hd_c_emitter {
  hd_context *cx;
  const hd_target *target;
  const hd_c_dialect *dialect;
  int64_t threads; // in a block
  bool exchanges;  // they read what others wrote to an argument
  const hd_plan_map *maps;
  bool has_shared_base; // the variable `shared_base` holds the address of shared memory
  hd_text code;
  bool uses[HD_C_FEATURE_COUNT];

  hd_map values; // hd_expr to hd_c_value
  hd_map arrays; // hd_array to its name
  hd_map names;  // those taken
  int temporaries;
  hd_c_scope *scope;
  hd_c_scope *statement; // holds what was read from memory
  hd_map seen, repeated; // the nodes that this statement uses, and those that it uses more than once
  int depth;             // loops around this place
};

// ---- c_expr.c ----

// Fills in a template from the strings that follow it.
// C compilers fuse a product with the sum that takes it. This sum is then the one, and they may not drop it,
// since it changes -0.
#define HD_C_ROUNDED "$0 + 0.0f"

#define HD_C_FILL(e, pattern, ...) hd_c_fill(e, pattern, (const char *const[]){__VA_ARGS__})
const char *hd_c_fill(hd_c_emitter *e, const char *pattern, const char *const *args);

// As memory holds it. HD_INDEX gives long.
const char *hd_c_stored_type(hd_c_emitter *e, hd_dtype type);
// Of a variable that holds `x`.
const char *hd_c_type_of(hd_c_emitter *e, hd_expr x);
const char *hd_c_temporary(hd_c_emitter *e);
// The template of a MIN or MAX, for scalars and for OpenCL's vectors.
const char *hd_c_extreme_pattern(hd_expr x);

// Notes one use of `x` by this statement. Nodes with several get a temporary.
void hd_c_count_use(hd_c_emitter *e, hd_expr x);
// These may first write the lines that declare temporaries.
hd_c_value hd_c_emit_expr(hd_c_emitter *e, hd_expr x);
hd_c_value hd_c_emit_named(hd_c_emitter *e, hd_expr x);
const char *hd_c_operand(hd_c_emitter *e, hd_c_value value);
void hd_c_bind(hd_c_emitter *e, hd_expr x, const char *name, int depth, const hd_c_scope *scope);

// ---- c_division.c ----

// n / divisor is n * factor >> shift, for each n from 0 to `most`. Both are below 2^31, and the factor below
// 2^32.
typedef struct {
  uint64_t factor;
  int shift;
} hd_reciprocal;

hd_reciprocal hd_reciprocal_of(uint32_t divisor, uint32_t most);
// False, with nothing written, unless the device and `x` are of the kind that it serves.
bool hd_c_emit_division(hd_c_emitter *e, hd_expr x, hd_c_value *out_value);

// ---- c_memory.c ----

const char *hd_c_pointer_type(hd_c_emitter *e, const hd_array *buffer, const char *pointee);
const char *hd_c_address(hd_c_emitter *e, const hd_array *buffer, hd_expr index);
// What `load` reads, whatever its predicate, as something that can be assigned to.
const char *hd_c_element(hd_c_emitter *e, hd_expr load);
hd_c_value hd_c_emit_load(hd_c_emitter *e, hd_expr load);
void hd_c_emit_store(hd_c_emitter *e, const hd_store *store);
void hd_c_emit_prefetch(hd_c_emitter *e, const hd_store *store);

// ---- c_instructions.c ----

void hd_c_emit_instruction(hd_c_emitter *e, const hd_instruction *instruction); // CUDA alone

// ---- c_pairs.c ----

// A run of 16-bit floats as a value of the type `pairs<count / 2>`, whose text reads no memory. NULL, with
// nothing written, unless the device and the values are of the kind that it serves.
const char *hd_c_emit_pairs(hd_c_emitter *e, const hd_expr *values, int count);

// ---- c_wide.c ----

// False, with nothing written, unless the device and the store are of the kind that it serves.
bool hd_c_emit_wide_store(hd_c_emitter *e, const hd_store *store);

// ---- c_portable.c ----

// Likewise, for plain C.
bool hd_c_emit_lanes(hd_c_emitter *e, const hd_store *store);

#endif
