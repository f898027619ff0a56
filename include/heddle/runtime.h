// Heddle's runtime: errors, tensors, devices, and running compiled programs.
//
// A struct that a function returns by pointer may gain fields at its end, so never allocate one yourself.
#ifndef HEDDLE_RUNTIME_H
#define HEDDLE_RUNTIME_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// "0.1.0" or the like.
const char *hd_version(void);

// ---- Errors ----

typedef enum hd_code {
  HD_OK,
  HD_INVALID,        // a file, shape or argument is wrong
  HD_UNSUPPORTED,    // it is valid, but Heddle or the device cannot do it
  HD_UNAVAILABLE,    // a device or library is absent
  HD_IO,             // a file cannot be read or written
  HD_OUT_OF_MEMORY,  // on the host or the device
  HD_DEVICE_FAILURE, // a driver reported an error
  HD_INTERNAL,       // a fault in Heddle
  HD_CANCELLED,      // the caller asked for the work to stop, or the process is exiting
} hd_code;

// NULL is success. Anything else belongs to the caller, who passes it to hd_status_free.
typedef struct hd_error *hd_status;

hd_code hd_status_code(hd_status status);
// Valid until the status is freed. Success gives "".
const char *hd_status_message(hd_status status);
void hd_status_free(hd_status status);

// ---- Tensors ----

// The values are stored in plans and never change.
typedef enum hd_dtype {
  HD_F32,
  HD_F16,
  HD_BF16,
  HD_F64,
  HD_I8,
  HD_I16,
  HD_I32,
  HD_I64,
  HD_U8,
  HD_U16,
  HD_U32,
  HD_U64,
  HD_BOOL, // one byte, 0 or 1
  HD_DTYPE_COUNT,
} hd_dtype;

size_t hd_dtype_size(hd_dtype type);
// "f32", "i64", "bool" and so on.
const char *hd_dtype_name(hd_dtype type);

// How a model's float32 layers are computed. Sums are float32 in all of them. docs/precision.md has the rest.
typedef enum hd_precision {
  HD_PRECISION_F32,
  HD_PRECISION_TF32, // products may round their factors to 11 significant bits
  HD_PRECISION_F16,  // activations, and the weights of products, are stored as f16
  HD_PRECISION_BF16, // or as bf16
  HD_PRECISION_COUNT,
} hd_precision;

// "f32", "tf32", "f16" or "bf16".
const char *hd_precision_name(hd_precision precision);

// What runs a layer. docs/engines.md has the rest.
typedef enum hd_engine {
  HD_ENGINE_DEFAULT, // whatever else asks for, and if nothing does, HD_ENGINE_HEDDLE
  HD_ENGINE_HEDDLE,  // a generated kernel
  HD_ENGINE_CUDNN,
  HD_ENGINE_COUNT,
} hd_engine;

#define HD_MAX_RANK 12

typedef struct hd_shape {
  int32_t rank;
  int64_t dims[HD_MAX_RANK];
} hd_shape;

int64_t hd_shape_elements(const hd_shape *shape);

// An input: dense, last axis fastest, aligned to its element size. `size` is the bytes at `data`.
typedef struct hd_tensor {
  hd_dtype type;
  hd_shape shape;
  const void *data;
  size_t size;
} hd_tensor;

// Room for an output, aligned to its element size. It may be larger than the output.
typedef struct hd_buffer {
  void *data;
  size_t size;
} hd_buffer;

// How a model's file says that a picture becomes an input: it is resized, its centre is kept, and a sample of
// 0 to 255 becomes (sample - mean) * scale. Heddle's functions take tensors, so this is for the caller to do.
typedef struct hd_picture_info {
  double scale;                // 0 if the file says nothing of pictures
  double mean[3];              // in the input's order of channels
  const char *mean_file;       // or NULL: the path that a Caffe net gives for a whole picture of means
  int64_t height, width, crop; // 0 for a step that is left out
  int32_t channels;            // 0 if unknown
  bool is_bgr;                 // where there are three channels
} hd_picture_info;

// An input or output of a model or a program.
// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): compiled callers rely on the order
typedef struct hd_tensor_info {
  const char *name;
  hd_dtype type;
  hd_shape shape;                   // a model has -1 where it allows any extent
  bool has_shape;                   // false where a model does not even declare a rank
  const char *symbols[HD_MAX_RANK]; // a model's names for its free axes, or NULL
  size_t size;                      // a program's: bytes
  bool is_pinned;  // a program's input whose values decided a shape: it runs with those values alone
  bool is_dynamic; // a program's output whose shape only a run tells: `size` is 0, and see hd_program_result
  bool is_state;   // a model's input or output that a session keeps
  // What a model suggests for an input with free axes, as a Caffe net does; else of rank 0.
  hd_shape usual_shape;
  bool needs_usual_size;    // its weights fit about that height and width alone, so resize pictures to them
  hd_picture_info pictures; // of a model's or a bundle's input
} hd_tensor_info;

// ---- Devices ----

typedef enum hd_api { HD_CPU, HD_CUDA, HD_OPENCL } hd_api;

// What the compiler needs to know of a device. Unused bytes are zero, so equal targets have equal bytes.
typedef struct hd_target {
  hd_api api;
  char arch[16];      // cpu: "x86_64" or "aarch64"; cuda: "sm_90"; opencl: "opencl"
  char features[256]; // cpu: LLVM's spelling, "+avx2,+fma,+f16c"; opencl: what only some drivers can run
  int32_t units;      // cpu: threads in use; cuda: multiprocessors; opencl: compute units
  int32_t is_gpu;     // 0 for cpu and for an OpenCL device that is a CPU
  int32_t has_f64;
  int32_t vector_bytes, vector_registers; // cpu; the first also for an OpenCL device that is a CPU
  int32_t sm;                             // cuda: 90 for compute capability 9.0
  int32_t max_threads;                    // in one block or work-group
  int64_t shared_bytes;                   // the most that one block may have
  int64_t l1_bytes, l2_bytes;             // cpu: of one core; GPUs: l2_bytes alone
  int64_t buffer_bytes;                   // opencl: the largest allocation; 0 for no limit
} hd_target;

// "cpu", "cuda" or "opencl".
const char *hd_api_name(hd_api api);

typedef struct hd_device_info {
  hd_api api;
  const char *id;      // "cpu", "cuda:0", "opencl:1": the text that chooses it
  const char *name;    // the maker's
  const char *details; // for people: "sm_90, 132 multiprocessors"
  uint64_t memory_bytes;
  int32_t units; // as in hd_target
  bool is_gpu;
  const char *unavailable; // NULL for a device. Else why the API has none, and `id` is the API's name.
  const char *features;    // words with spaces between: "f64 f16 tensor-cores"
  const char *uuid;        // in hexadecimal with hyphens, or "" where the driver gives none
  const char *platform;    // OpenCL's, or ""
} hd_device_info;

// Every device present, and one entry for each API that has none. Listing loads the GPU drivers.
typedef struct hd_device_list hd_device_list;

hd_status hd_device_list_create(hd_device_list **out_list);
int hd_device_list_count(const hd_device_list *list);
// NULL when out of range. Valid until the list is destroyed.
const hd_device_info *hd_device_list_get(const hd_device_list *list, int index);
// Tolerates NULL.
void hd_device_list_destroy(hd_device_list *list);

// ---- Programs ----

// A network compiled for one set of input shapes, and loaded on a device. One thread uses it at a time.
// What its functions return by pointer lives as long as it does; an index out of range gives NULL.
typedef struct hd_program hd_program;

int hd_program_input_count(const hd_program *program);
int hd_program_output_count(const hd_program *program);
const hd_tensor_info *hd_program_input(const hd_program *program, int index);
const hd_tensor_info *hd_program_output(const hd_program *program, int index);

// Runs on host memory, and returns when the outputs are written. Both arrays are in the program's order.
// It refuses other types, shapes or pinned values than the program was compiled for, a buffer that is too
// small or misaligned, and an output that overlaps an input or another output. It allocates nothing,
// unless the program has rested for so long that it gave up its working memory, or has state.
// An index out of range in a gather or scatter is HD_INVALID, and leaves the outputs' values unspecified.
hd_status hd_program_run(hd_program *program, const hd_tensor *inputs, int input_count,
                         const hd_buffer *outputs, int output_count);

// An output of the latest run, with its shape, in memory that the program owns until it runs again. It holds
// its outputs if they are dynamic, or if the run's buffers are all {0}, and such a run does allocate. NULL
// otherwise, and unless the run succeeded.
const hd_tensor *hd_program_result(const hd_program *program, int index);

// For cuda devices: queues a run on `stream`, a CUstream or cudaStream_t, and returns at once. The buffers
// are device memory, but for pinned inputs, which stay on the host. Kernels work in those that are aligned to
// 256 bytes, as an allocation is; others are copied on the device. It refuses what hd_program_run refuses.
// The stream may be capturing a graph, which can then be replayed for as long as the program lives.
// A program with branches or loops cannot be captured, and waits for the stream where they depend on data.
hd_status hd_program_enqueue(hd_program *program, const hd_tensor *inputs, int input_count,
                             const hd_buffer *outputs, int output_count, void *stream);
// Waits for the queued runs, and fails if one of them met an index out of range. The program's next run
// reports that too, and so does its next hd_program_enqueue, in place of queueing, once the faulty run has
// ended.
hd_status hd_program_wait(hd_program *program);

typedef struct hd_program_info {
  const hd_device_info *device;
  int launch_count;
  uint64_t arena_bytes, weight_bytes;
  double compile_ms;    // to compile it or fetch it from the cache, and load it on the device
  int kernels_compiled; // those that the cache did not have
  bool from_cache;      // the whole plan was there
  const char *variant;  // the target of the bundle's variant that it runs; NULL if it is not from a bundle
} hd_program_info;

const hd_program_info *hd_program_get_info(const hd_program *program);

// ---- Timing ----

typedef struct hd_launch_info {
  const char *label;     // the layers that it computes
  const char *entry;     // its kernel's name in the generated source
  uint64_t operations;   // arithmetic done
  uint64_t tasks;        // cpu: units of parallel work; GPUs: blocks
  uint32_t threads;      // GPUs: in a block
  uint32_t shared_bytes; // of a block
  uint64_t bytes;        // of the tensors that it reads and writes
  // These may be NULL, as for a step on the host.
  const char *layer; // the one that does the work
  const char *rules; // "LINE\tNAME\tFILE\n" for each schedule rule that made it
  const void *code;  // the module that holds its kernel: an ELF object, a cubin, PTX or OpenCL C
  size_t code_size;
} hd_launch_info;

const hd_launch_info *hd_program_launch(const hd_program *program, int index);

// As hd_program_run, but copies the inputs to the device once, runs `repeats` times, and gives each run's
// time in out_ms[0..repeats). GPUs are timed by their own events, and no copy is counted. There, each time
// is the mean of as many runs in a row as fill 2 ms.
hd_status hd_program_time(hd_program *program, const hd_tensor *inputs, int input_count,
                          const hd_buffer *outputs, int output_count, int repeats, double *out_ms);

// Likewise, but times the launches one by one, and gives each one's median in out_ms[0..launch_count).
// On CUDA, each launch is repeated in a graph of its own, so it finds its operands in the cache if they fit.
hd_status hd_program_profile(hd_program *program, const hd_tensor *inputs, int input_count,
                             const hd_buffer *outputs, int output_count, int repeats, double *out_ms);

// ---- Sessions: state that stays on the device between runs. docs/state.md has an example. ----

// The states of one sequence of runs, such as a decoder's caches. A model's sessions share its weights and
// programs, so one thread at a time uses the model and all of them. A call that fails leaves the states as
// they were.
typedef struct hd_session hd_session;

// The model or the bundle's context destroys those that are left. Tolerates NULL.
void hd_session_destroy(hd_session *session);

// Inputs and outputs are the model's that are not states, in its order. They are described as the model
// declares them, and once the session is prepared, as its program has them. A state has the name and type of
// the model's input, and its present shape. These pointers last until the session's next call; out of range
// gives NULL.
int hd_session_input_count(const hd_session *session);
int hd_session_output_count(const hd_session *session);
int hd_session_state_count(const hd_session *session);
const hd_tensor_info *hd_session_input(const hd_session *session, int index);
const hd_tensor_info *hd_session_output(const hd_session *session, int index);
const hd_tensor_info *hd_session_state(const hd_session *session, int index);
// The extent of the growing axis of the first state that has one, or else 0.
int64_t hd_session_length(const hd_session *session);

// Finds or compiles the program for these inputs, after which hd_session_output has the shapes of the next
// run's outputs. Only pinned inputs need `data`. A run does this itself.
hd_status hd_session_prepare(hd_session *session, const hd_tensor *inputs, int input_count);
// Whether that needs no other program than the latest, and so takes microseconds.
bool hd_session_has_program(hd_session *session, const hd_tensor *inputs, int input_count);
// These are as their namesakes for programs. A queued run that fails is undone, and the session's next call
// reports it. That call waits for the run, unless the model has no index that could be out of range.
hd_status hd_session_run(hd_session *session, const hd_tensor *inputs, int input_count,
                         const hd_buffer *outputs, int output_count);
const hd_tensor *hd_session_result(const hd_session *session, int index);
hd_status hd_session_enqueue(hd_session *session, const hd_tensor *inputs, int input_count,
                             const hd_buffer *outputs, int output_count, void *stream);
hd_status hd_session_wait(hd_session *session);

#define HD_ALL_STATES (-1)

// Makes the states as they were at first: empty if they grow, and else zeros. Their memory is kept.
void hd_session_reset(hd_session *session);
// Keeps the start of a state's growing axis. With HD_ALL_STATES, each must have such an axis.
hd_status hd_session_cut(hd_session *session, int index, int64_t length);
// These copy a state to or from host memory, where it has the model's type and order of axes.
hd_status hd_session_read(hd_session *session, int index, hd_buffer out);
hd_status hd_session_write(hd_session *session, int index, const hd_tensor *values);

// ---- Bundles: networks compiled ahead of time. docs/bundles.md has an example. ----

// A bundle is code: open only one that you would trust as a shared library. Once open it does not change, and
// any number of threads may share it. What its functions return by pointer lives as long as it does.
typedef struct hd_bundle hd_bundle;

// Reads the whole file, so nothing that happens to it afterwards matters.
hd_status hd_bundle_open(const char *path, hd_bundle **out_bundle);
// Bytes that are aligned to 256 are used in place, and others are copied. Keep them until the bundle is
// closed.
hd_status hd_bundle_open_memory(const void *bytes, size_t size, hd_bundle **out_bundle);
// Its contexts must be destroyed first. Tolerates NULL.
void hd_bundle_close(hd_bundle *bundle);
// Compares every checksum. Opening a bundle of over 64 MiB leaves each weight's until a program needs it.
hd_status hd_bundle_check(const hd_bundle *bundle);

typedef struct hd_bundle_info {
  int format_version;
  const char *producer; // the version of Heddle that wrote it
  hd_precision precision;
  int input_count, output_count, variant_count;
  uint64_t bytes, weight_bytes;
} hd_bundle_info;

// The network compiled for one target, and one set of input shapes or of ranges.
typedef struct hd_variant_info {
  const char *target; // "cpu:avx2", "cuda:sm_90" or the like
  hd_api api;
  bool has_sample;
} hd_variant_info;

// As a variant's number: what all have in common, with -1 for an extent in which they differ.
#define HD_ALL_VARIANTS (-1)

const hd_bundle_info *hd_bundle_get_info(const hd_bundle *bundle);
// These give NULL when out of range.
const hd_variant_info *hd_bundle_variant(const hd_bundle *bundle, int variant);
const hd_tensor_info *hd_bundle_input(const hd_bundle *bundle, int variant, int index);
const hd_tensor_info *hd_bundle_output(const hd_bundle *bundle, int variant, int index);
// Where a variant has a range of sizes, those two give the largest shapes, and this an input's smallest.
const hd_shape *hd_bundle_least_shape(const hd_bundle *bundle, int variant, int input);

// A bundle on one device, with working memory and threads of its own. One thread at a time uses a context and
// its programs. Contexts on the CPU share the bundle's weights.
typedef struct hd_bundle_context hd_bundle_context;

// Set `struct_size` to its sizeof. Zero is every other field's default.
typedef struct hd_bundle_options {
  size_t struct_size;
  const char *
      device; // "cpu", "cuda[:N]" or "opencl[:N]"; NULL for HEDDLE_DEVICE, else the best that it has code for
  const char *cache_dir; // for an OpenCL driver's binaries; NULL for HEDDLE_CACHE_DIR, else the user's cache
  int threads;           // of the cpu device; 0 for HEDDLE_NUM_THREADS, else all that the process may use
  bool no_cache;
  // For a caller that keeps no program from one hd_bundle_context_program to the next. If it is not 0, that
  // call discards the least recently used programs beyond this many.
  int max_programs;
} hd_bundle_options;

// `options` may be NULL, and need not outlive the call.
hd_status hd_bundle_context_create(const hd_bundle *bundle, const hd_bundle_options *options,
                                   hd_bundle_context **out_context);
// Destroys its programs too. Tolerates NULL.
void hd_bundle_context_destroy(hd_bundle_context *context);
const hd_device_info *hd_bundle_context_device(const hd_bundle_context *context);

// Loads the best variant for these inputs, of which only pinned ones need `data`. The context keeps its
// programs, so calling this before every run is right and cheap. Those in one range share a plan.
hd_status hd_bundle_context_program(hd_bundle_context *context, const hd_tensor *inputs, int input_count,
                                    hd_program **out_program);
// For a bundle that was exported with state.
hd_status hd_bundle_context_session(hd_bundle_context *context, hd_session **out_session);
// Compares every checksum, runs the bundle's samples, and fails unless the outputs are as stored. `out_error`
// may be NULL; it gets the largest difference, as a share of its output's largest magnitude.
hd_status hd_bundle_context_test(hd_bundle_context *context, double *out_error);

#ifdef __cplusplus
}
#endif

#endif
