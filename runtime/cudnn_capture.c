// A call of cuDNN is made once, when its plan is loaded, and what it queues is captured as a graph. That
// becomes a node of the plan's graph, so a run costs no call of the library.
#include "runtime/cuda_executable.h"
#include "runtime/cudnn_call.h"

typedef struct {
  hd_cudnn_call call;
  hd_cudnn_handle handle;
  hd_cu_stream stream;
  void *arguments[HD_CALL_ARGUMENT_COUNT];
  hd_cudnn_tensor x, y;
  hd_cudnn_filter w;
  hd_cudnn_convolution convolution;
  hd_cudnn_pooling pooling;
  hd_cudnn_activation activation;
  unsigned algorithm;
  size_t workspace_bytes;
} layer;

static const unsigned types[] = {[HD_F32] = HD_CUDNN_DATA_FLOAT,
                                 [HD_F16] = HD_CUDNN_DATA_HALF,
                                 [HD_BF16] = HD_CUDNN_DATA_BFLOAT16,
                                 [HD_F64] = HD_CUDNN_DATA_DOUBLE};

static const unsigned modes[HD_CALL_KIND_COUNT] = {
    [HD_CALL_MAX_POOL] = HD_CUDNN_POOLING_MAX,
    [HD_CALL_AVERAGE_POOL] = HD_CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING,
    [HD_CALL_PADDED_AVERAGE_POOL] = HD_CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING,
    [HD_CALL_RELU] = HD_CUDNN_ACTIVATION_RELU,
    [HD_CALL_SIGMOID] = HD_CUDNN_ACTIVATION_SIGMOID,
    [HD_CALL_TANH] = HD_CUDNN_ACTIVATION_TANH,
    [HD_CALL_SOFTMAX] = HD_CUDNN_SOFTMAX_ACCURATE,
    [HD_CALL_LOG_SOFTMAX] = HD_CUDNN_SOFTMAX_LOG};

// ---- Descriptors ----

static hd_status describe_tensor(const hd_cudnn_call *call, const hd_cudnn_list *extents,
                                 hd_cudnn_tensor *out) {
  int strides[HD_CUDNN_MAX_RANK] = {0}, last = extents->count - 1;
  unsigned stride = 1;
  for (int place = last; place >= 0; place--) {
    int axis = !call->channels_last || !place ? place : place == last ? 1 : place + 1;
    strides[axis] = (int)stride;
    stride *= (unsigned)extents->items[axis];
  }
  HD_TRY(HD_CUDNN(cudnnCreateTensorDescriptor, out));
  return HD_CUDNN(cudnnSetTensorNdDescriptor, *out, types[call->type], extents->count, extents->items,
                  strides);
}

static bool is_exact(const hd_cudnn_call *call) {
  return call->type == HD_F32 && !call->tf32;
}

// cuDNN's default would round f32 factors to tf32.
static unsigned usual_math(const hd_cudnn_call *call) {
  if (call->type == HD_F64) return HD_CUDNN_DEFAULT_MATH;
  return is_exact(call) ? HD_CUDNN_FMA_MATH : HD_CUDNN_TENSOR_OP_MATH;
}

static hd_status describe_convolution(layer *l) {
  const hd_cudnn_call *call = &l->call;
  HD_TRY(HD_CUDNN(cudnnCreateFilterDescriptor, &l->w));
  HD_TRY(HD_CUDNN(cudnnSetFilterNdDescriptor, l->w, types[call->type],
                  call->channels_last ? HD_CUDNN_TENSOR_NHWC : HD_CUDNN_TENSOR_NCHW, call->w.count,
                  call->w.items));
  HD_TRY(HD_CUDNN(cudnnCreateConvolutionDescriptor, &l->convolution));
  HD_TRY(HD_CUDNN(cudnnSetConvolutionNdDescriptor, l->convolution, call->pad.count, call->pad.items,
                  call->stride.items, call->dilation.items, HD_CUDNN_CROSS_CORRELATION,
                  call->type == HD_F64 ? HD_CUDNN_DATA_DOUBLE : HD_CUDNN_DATA_FLOAT));
  HD_TRY(HD_CUDNN(cudnnSetConvolutionGroupCount, l->convolution, call->groups));
  return HD_CUDNN(cudnnSetConvolutionMathType, l->convolution, usual_math(call));
}

static hd_status describe(layer *l) {
  const hd_cudnn_call *call = &l->call;
  HD_TRY(describe_tensor(call, &call->x, &l->x));
  HD_TRY(describe_tensor(call, &call->y, &l->y));
  if (call->kind == HD_CALL_CONV) return describe_convolution(l);
  if (call->kind >= HD_CALL_SOFTMAX) return NULL;
  if (call->kind >= HD_CALL_RELU) {
    HD_TRY(HD_CUDNN(cudnnCreateActivationDescriptor, &l->activation));
    return HD_CUDNN(cudnnSetActivationDescriptor, l->activation, modes[call->kind], HD_CUDNN_PROPAGATE_NAN,
                    0);
  }
  HD_TRY(HD_CUDNN(cudnnCreatePoolingDescriptor, &l->pooling));
  return HD_CUDNN(cudnnSetPoolingNdDescriptor, l->pooling, modes[call->kind], HD_CUDNN_PROPAGATE_NAN,
                  call->window.count, call->window.items, call->pad.items, call->stride.items);
}

static void destroy_descriptors(const layer *l) {
  if (l->x) hd_cudnn.cudnnDestroyTensorDescriptor(l->x);
  if (l->y) hd_cudnn.cudnnDestroyTensorDescriptor(l->y);
  if (l->w) hd_cudnn.cudnnDestroyFilterDescriptor(l->w);
  if (l->convolution) hd_cudnn.cudnnDestroyConvolutionDescriptor(l->convolution);
  if (l->pooling) hd_cudnn.cudnnDestroyPoolingDescriptor(l->pooling);
  if (l->activation) hd_cudnn.cudnnDestroyActivationDescriptor(l->activation);
}

// ---- Calling ----

static hd_status queue(const layer *l) {
  static const float singles[] = {0, 1};
  static const double doubles[] = {0, 1};
  const hd_cudnn_call *call = &l->call;
  const void *zero = call->type == HD_F64 ? (const void *)&doubles[0] : &singles[0];
  const void *one = call->type == HD_F64 ? (const void *)&doubles[1] : &singles[1];
  void *x = l->arguments[HD_CALL_X], *y = l->arguments[HD_CALL_Y];
  if (l->convolution)
    return HD_CUDNN(cudnnConvolutionForward, l->handle, one, l->x, x, l->w, l->arguments[HD_CALL_W],
                    l->convolution, l->algorithm, l->arguments[HD_CALL_WORKSPACE], l->workspace_bytes, zero,
                    l->y, y);
  if (l->pooling) return HD_CUDNN(cudnnPoolingForward, l->handle, l->pooling, one, l->x, x, zero, l->y, y);
  if (l->activation)
    return HD_CUDNN(cudnnActivationForward, l->handle, l->activation, one, l->x, x, zero, l->y, y);
  bool has_rows = call->x.items[2] == 1 && call->x.items[3] == 1;
  return HD_CUDNN(cudnnSoftmaxForward, l->handle, modes[call->kind],
                  has_rows ? HD_CUDNN_SOFTMAX_MODE_INSTANCE : HD_CUDNN_SOFTMAX_MODE_CHANNEL, one, l->x, x,
                  zero, l->y, y);
}

// The first call is a real one, since cuDNN loads and builds kernels then, which a capture does not allow.
static hd_status capture(const layer *l, hd_cu_graph *out_graph) {
  HD_TRY(queue(l));
  HD_TRY(HD_CUDA(cuStreamSynchronize, l->stream));
  HD_TRY(HD_CUDA(cuStreamBeginCapture_v2, l->stream, HD_CU_STREAM_CAPTURE_MODE_RELAXED));
  hd_status status = queue(l);
  hd_cu_graph graph = NULL;
  hd_cu_result result = hd_cuda.cuStreamEndCapture(l->stream, &graph);
  if (!status) status = hd_cuda_check(result, "cuStreamEndCapture");
  if (status && graph) hd_cuda.cuGraphDestroy(graph);
  if (!status) *out_graph = graph;
  return status;
}

static hd_status capture_algorithm(layer *l, unsigned algorithm, unsigned math, hd_cu_graph *out_graph) {
  l->algorithm = algorithm;
  HD_TRY(HD_CUDNN(cudnnSetConvolutionMathType, l->convolution, math));
  HD_TRY(HD_CUDNN(cudnnGetConvolutionForwardWorkspaceSize, l->handle, l->x, l->w, l->convolution, l->y,
                  algorithm, &l->workspace_bytes));
  if (l->workspace_bytes <= hd_cudnn_argument_bytes(&l->call, HD_CALL_WORKSPACE))
    return capture(l, out_graph);
  return hd_status_make(HD_UNSUPPORTED, "cuDNN needs a workspace of %zu bytes", l->workspace_bytes);
}

static bool keeps_precision(const hd_cudnn_call *call, const hd_cudnn_advice *advice) {
  // Those after DIRECT transform their operands, and would round them to 16 bits again.
  if (hd_dtype_size(call->type) == 2) return advice->algorithm <= HD_CUDNN_CONVOLUTION_FWD_ALGO_DIRECT;
  if (advice->math == HD_CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION) return false; // to f16
  return advice->math != HD_CUDNN_TENSOR_OP_MATH || !is_exact(call);
}

// Takes the first algorithm that works, in the order and with the math type that cuDNN advises.
static hd_status capture_convolution(layer *l, hd_cu_graph *out_graph) {
  hd_cudnn_advice advice[2 * HD_CUDNN_CONVOLUTION_FWD_ALGO_COUNT]; // with and without tensor cores
  int count = 0;
  if (hd_cudnn.cudnnGetConvolutionForwardAlgorithm_v7(l->handle, l->x, l->w, l->convolution, l->y,
                                                      sizeof advice / sizeof *advice, &count, advice))
    count = 0;
  unsigned usual = usual_math(&l->call);
  for (const hd_cudnn_advice *next = advice; next < advice + count; next++) {
    if (next->status || next->determinism != HD_CUDNN_DETERMINISTIC || !keeps_precision(&l->call, next))
      continue;
    hd_status_free(capture_algorithm(l, next->algorithm, is_exact(&l->call) ? usual : next->math, out_graph));
    if (*out_graph) return NULL;
  }
  hd_status_free(capture_algorithm(l, HD_CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM, usual, out_graph));
  return *out_graph ? NULL
                    : capture_algorithm(l, HD_CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM, usual, out_graph);
}

hd_status hd_cudnn_capture(hd_cuda_executable *self, uint32_t index) {
  const hd_plan_launch *planned = &self->base.plan->launches[index];
  hd_cuda_launch *launch = &self->launches[index];
  layer l = {.stream = self->stream};
  HD_TRY(hd_cudnn_call_parse(self->base.plan->modules[planned->module].code, &l.call));
  if (planned->argument_count != (uint32_t)hd_cudnn_argument_count(&l.call))
    return hd_status_make(HD_INVALID, "the plan is damaged: a call of cuDNN has %u arguments",
                          planned->argument_count);
  for (uint32_t at = 0; at < planned->argument_count; at++)
    l.arguments[at] = (void *)(uintptr_t)launch->arguments[at];
  HD_TRY(hd_cudnn_start());
  if (!*self->cudnn) HD_TRY(HD_CUDNN(cudnnCreate, &l.handle));
  if (l.handle) *self->cudnn = l.handle;
  l.handle = *self->cudnn;
  HD_TRY(HD_CUDNN(cudnnSetStream, l.handle, l.stream));
  hd_status status = describe(&l);
  if (!status)
    status = l.convolution ? capture_convolution(&l, &launch->captured) : capture(&l, &launch->captured);
  destroy_descriptors(&l);
  return status ? status : hd_cuda_instantiate(launch->captured, &launch->alone);
}
