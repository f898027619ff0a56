// A plan: kernels, one arena, launches, and a table of the model's buffers that they use, as one
// position-independent image.
#ifndef HEDDLE_RUNTIME_PLAN_H
#define HEDDLE_RUNTIME_PLAN_H

#include "runtime/status.h"

// The addresses of buffers, and of the tensors in the arena, are multiples of this.
// So are the addresses of inputs and outputs on a GPU. On the CPU those are the caller's own buffers,
// aligned to their element size alone.
#define HD_PLAN_ALIGNMENT 256

// A feature of OpenCL targets. Blocks may take different branches that have barriers in them. The
// standard allows that, but PoCL's compiler for CPUs gives wrong values for it, so only a GPU has this one.
#define HD_BRANCH_BARRIERS "+branch-barriers"

// A CPU kernel runs tasks [begin, end). `scratch` is the calling thread's own, aligned to 64 bytes.
// A CUDA kernel takes one pointer an argument, and has `tasks` blocks of `threads` threads, all along x.
// An OpenCL kernel takes a buffer and a byte offset (ulong) an argument, but see `bases`. It is launched
// likewise.
typedef void hd_cpu_kernel(void *const *arguments, int64_t begin, int64_t end, void *scratch);

typedef enum {
  HD_REGION_INPUT,
  HD_REGION_OUTPUT,
  HD_REGION_ARENA,
  HD_REGION_WEIGHTS, // a constant. A kernel may read these, and nothing else, before its dependencies end.
  HD_REGION_FAULTS,
  HD_REGION_VARIABLE, // a parameter
  HD_REGION_SIZES,    // an i32 for each of the plan's sizes, which holds its live value
} hd_region;

// As the index of an argument in HD_REGION_SIZES: a CUDA kernel takes the size itself, and not its address.
enum { HD_SIZE_BY_VALUE = 1 };

typedef struct {
  uint32_t region; // hd_region
  // Which input, output or buffer. On OpenCL the arena may be cut into several allocations, and it says which
  // of those. Each starts at the lowest offset in it, and offsets still count from the first.
  uint32_t index;
  uint64_t offset; // bytes
} hd_plan_argument;

static inline bool hd_is_buffer(const hd_plan_argument *argument) {
  return argument->region == HD_REGION_WEIGHTS || argument->region == HD_REGION_VARIABLE;
}

typedef enum {
  HD_BUFFER_CONSTANT,  // never written, and shared by all of a model's plans
  HD_BUFFER_PARAMETER, // written by plans, and shared by all of them
} hd_buffer_kind;

// Plans that give the same key mean the same buffer. A constant's is a digest of its source and its packing.
// All zero is for a buffer that no other plan shares.
typedef struct {
  uint64_t low, high;
} hd_buffer_key;

// Memory that belongs to the model, and that a plan binds when it is loaded: see buffers.h.
typedef struct {
  hd_buffer_key key;
  uint64_t size; // bytes
  uint64_t kind; // hd_buffer_kind
} hd_plan_buffer;

// A plan may serve a range of sizes. Its shapes, tasks and extents are then capacities, and formulas give the
// live ones. Formulas are numbered from 1, so number n is formulas[n - 1], and 0 means none.
typedef enum {
  HD_FORMULA_CONSTANT, // `value`
  HD_FORMULA_SIZE,     // the size whose number, from 0, is `value`
  HD_FORMULA_ADD,      // this and the rest take `a` and `b`, which are earlier formulas
  HD_FORMULA_MUL,
  HD_FORMULA_DIV, // rounds down, and x / 0 is 0
  HD_FORMULA_MOD, // what that leaves, and x % 0 is 0
  HD_FORMULA_MIN,
  HD_FORMULA_MAX,
  HD_FORMULA_LESS, // 1 or 0, as is the next
  HD_FORMULA_EQUAL,
  // The rest are for reals, which formulas hold as the bits of a double. Those of one operand ignore `b`.
  HD_FORMULA_TO_REAL,
  HD_FORMULA_TO_INTEGER, // rounds toward 0
  HD_FORMULA_TO_SINGLE,  // rounds to the digits of a float
  HD_FORMULA_FLOOR,
  HD_FORMULA_REAL_ADD,
  HD_FORMULA_REAL_MUL,
  HD_FORMULA_REAL_DIV,
  HD_FORMULA_REAL_LESS,
} hd_formula_kind;

typedef struct {
  uint32_t kind; // hd_formula_kind
  uint32_t a, b;
  int64_t value;
} hd_plan_formula;

// These stand in for a size's input.
#define HD_SIZE_IS_COUNTED UINT32_MAX        // a kernel writes its word, so the host learns it after the run
#define HD_SIZE_IS_COMPUTED (UINT32_MAX - 1) // `axis` is its formula, which comes before any that reads it

// A size that varies. Its value is that axis of that input.
typedef struct {
  uint32_t input, axis;
  int64_t least, most;
} hd_plan_size;

// The plan is right only for sizes at which the formula is not 0.
typedef struct {
  uint32_t formula;
  const char *message; // the error where it is
} hd_plan_condition;

#define HD_MAP_RANK 5

// How Hopper's copy engine (TMA) takes tiles from an argument. Axes are innermost first. What lies outside
// the extents reads as zero. A CUDA kernel takes its maps by value, after its pointers.
typedef struct {
  uint32_t argument, rank;
  uint64_t offset; // in bytes, as are the strides
  uint64_t extents[HD_MAP_RANK], strides[HD_MAP_RANK];
  uint32_t element_bytes, rounds_to_tf32;
  uint32_t swizzle; // the bytes of a tile's row: 32, 64 or 128
  // A tile is a box, unless it has `pixels`. It then has box[0] channels at each of that many positions of a
  // window, which moves by `steps` along the middle axes, from `lower` to the last element plus `upper`, and
  // then on to the next element of the last axis.
  uint32_t pixels, box[HD_MAP_RANK], steps[HD_MAP_RANK];
  int32_t lower[HD_MAP_RANK - 2], upper[HD_MAP_RANK - 2];
  uint32_t live_extents[HD_MAP_RANK], live_strides[HD_MAP_RANK]; // formulas
} hd_plan_map;

typedef struct {
  const char *name;
  hd_dtype type;
  hd_shape shape;                 // capacities. It is dense at its live shape, with the last axis fastest.
  uint32_t formulas[HD_MAX_RANK]; // 0 for a fixed axis. An input's axis must equal its formula.
} hd_plan_tensor;

// How a run gives a state its next value.
typedef enum {
  HD_STATE_SWAPS,      // the output has memory of its own, which then becomes the input
  HD_STATE_APPENDS,    // the input is the start of the output, and the run writes only the rest
  HD_STATE_OVERWRITES, // the two have one shape and one memory
} hd_state_update;

typedef struct {
  int32_t input, axis;
} hd_port_axis;

// An output that feeds an input on the next run. Both ports lie in a session's memory: see state.h.
typedef struct {
  uint32_t input, output;
  int32_t axis;         // that grows, or -1
  uint32_t update;      // hd_state_update
  uint32_t stored_type; // hd_dtype: the ports', or one of 16 bits in place of f32
  hd_port_axis
      like[HD_MAX_RANK]; // where each axis of a new state takes its extent from, unless `input` is -1
} hd_plan_state;

// cpu: a relocatable ELF object; cuda: a cubin, or PTX with its final NUL; opencl: source with its final NUL.
typedef struct {
  const void *code;
  size_t size;
} hd_plan_module;

typedef struct {
  const char *label; // the layers that it computes, for people
  const char *entry; // its function's name in the module
  uint32_t module;
  uint32_t threads;      // GPUs
  uint32_t shared_bytes; // CUDA's dynamic shared memory
  // A formula for how many of its tasks have work, which may be none. It is right to run more, up to `tasks`.
  uint32_t live_tasks;
  uint64_t scratch_bytes; // cpu: for each thread
  uint64_t tasks;         // at least 1. One CPU task runs on the calling thread.
  uint64_t operations;    // arithmetic done, for reports
  uint32_t argument_count, dependency_count;
  const hd_plan_argument *arguments;
  const uint32_t *dependencies; // earlier launches that must have ended; running in order is always right
  uint64_t bytes;               // of the tensors that it reads and writes, for reports
  const char *layer;            // the one that does the work; NULL is written as ""
  const char *rules;            // the schedule rules that made it, for people; NULL is written as ""
  const hd_plan_map *maps;
  uint32_t map_count;
  bool uses_tensor_cores;
  // OpenCL: NULL, or for each argument the one whose buffer it uses. Where that is an earlier one, the kernel
  // takes only its offset. Constants that share a base are placed in one allocation.
  const uint32_t *bases;
  uint32_t live_operations, live_bytes; // formulas
  uint64_t typical_operations;          // 0, or `operations` at the sizes that its schedule was chosen for
} hd_plan_launch;

// A number that decides what runs.
typedef enum {
  HD_OPERAND_CONSTANT, // `value`
  HD_OPERAND_WORD,     // what a kernel has written to that word of HD_REGION_FAULTS
  HD_OPERAND_FORMULA,  // that formula's value
} hd_operand_kind;

typedef struct {
  uint64_t kind; // hd_operand_kind
  int64_t value;
} hd_plan_operand;

// Steps lie between launches, and nest as `if ... else ... end` and `loop ... end`.
typedef enum {
  HD_STEP_IF, // takes its first branch unless its condition is 0
  HD_STEP_ELSE,
  HD_STEP_LOOP, // runs its body `trips` times, or never if its condition is 0
  HD_STEP_END,  // a loop stops early once this one's condition is 0
} hd_step_kind;

typedef struct {
  uint32_t kind;    // hd_step_kind
  uint32_t launch;  // the first one after it
  uint32_t partner; // the ELSE of an IF, or the END of an ELSE or a LOOP
  uint32_t unused;  // 0, in place of padding
  hd_plan_operand condition, trips;
} hd_plan_step;

typedef struct {
  hd_target target;
  uint32_t input_count, output_count, module_count, launch_count;
  const hd_plan_tensor *inputs, *outputs;
  const hd_plan_module *modules;
  const hd_plan_launch *launches;
  uint64_t arena_bytes; // a run may find anything there
  // Kernels report a value that is out of range, such as a gather's index, in a word of 64 bits. It holds 0
  // until then, and kernels never clear it. Each word has a message. An empty message marks a word
  // that is no fault, and that a step reads.
  uint32_t fault_count;
  const char *const *fault_messages;
  uint32_t buffer_count;
  const hd_plan_buffer *buffers;
  uint32_t formula_count, size_count, condition_count;
  const hd_plan_formula *formulas;
  const hd_plan_size *sizes;
  const hd_plan_condition *conditions;
  uint32_t step_count;
  const hd_plan_step *steps;
  uint32_t state_count;
  const hd_plan_state *states;
} hd_plan;

// Ports are the inputs, and then the outputs.
static inline const hd_plan_tensor *hd_plan_port(const hd_plan *plan, uint32_t port) {
  return port < plan->input_count ? &plan->inputs[port] : &plan->outputs[port - plan->input_count];
}

bool hd_plan_is_state(const hd_plan *plan, uint32_t port);
// The memory that a GPU sets aside for a port, which is none for a state.
uint64_t hd_plan_port_bytes(const hd_plan *plan, uint32_t port);

// A fault whose message starts with one of these is no error in the model. Its plan has assumed something of
// the sizes that come from data, and another plan may serve the run.
#define HD_ASSUMES_ROOM "the plan has room for only"
#define HD_ASSUMES_SIZES "the plan assumes"

bool hd_is_assumption(const char *message);

// The error for a fault's word. It holds a negative value as it is, and any other plus 1.
hd_status hd_fault_status(const char *message, int64_t word);

// The bytes of a plan: a mapping, anonymous or of a file.
typedef struct {
  void *bytes;
  size_t size;
} hd_plan_image;

hd_status hd_plan_image_create(const hd_plan *plan, hd_plan_image *out_image);
// Tolerates an image that is all zero.
void hd_plan_image_destroy(hd_plan_image *image);

// Checks an image and gives its plan, which points into the image and which the caller frees with free().
hd_status hd_plan_image_read(const hd_plan_image *image, hd_plan **out_plan);

// At its capacities. UINT64_MAX if it overflows.
uint64_t hd_plan_tensor_bytes(const hd_plan_tensor *tensor);
// The bytes that it takes with its padding, which are never 0.
uint64_t hd_plan_buffer_room(const hd_plan_buffer *buffer);
// The room of all of its buffers.
uint64_t hd_plan_weight_bytes(const hd_plan *plan);

#endif
