// One layer's call of cuDNN. In a plan, its text stands where a kernel's code would:
//   cudnn 1 max_pool f32 channels_last=1 tf32=0 groups=1 workspace_kib=0 x=1,64,112,112 y=1,64,56,56 ...
#ifndef HEDDLE_RUNTIME_CUDNN_CALL_H
#define HEDDLE_RUNTIME_CUDNN_CALL_H

#include "runtime/plan.h"

typedef enum {
  HD_CALL_CONV,
  HD_CALL_MAX_POOL,
  HD_CALL_AVERAGE_POOL,        // of the elements inside the tensor
  HD_CALL_PADDED_AVERAGE_POOL, // of the whole window
  HD_CALL_RELU,
  HD_CALL_SIGMOID,
  HD_CALL_TANH,
  HD_CALL_SOFTMAX, // along axis 1
  HD_CALL_LOG_SOFTMAX,
  HD_CALL_KIND_COUNT,
} hd_cudnn_kind;

// Its launch's arguments. The last two are a convolution's alone.
enum { HD_CALL_X, HD_CALL_Y, HD_CALL_W, HD_CALL_WORKSPACE, HD_CALL_ARGUMENT_COUNT };

enum { HD_CUDNN_MAX_RANK = 5 };

typedef struct {
  int count, items[HD_CUDNN_MAX_RANK];
} hd_cudnn_list;

typedef struct {
  hd_cudnn_kind kind;
  hd_dtype type;
  int channels_last, tf32, groups, workspace_kib;
  hd_cudnn_list x, y, w;                       // extents of 4 or 5 axes, all dense
  hd_cudnn_list window, pad, stride, dilation; // along the spatial axes
} hd_cudnn_call;

typedef struct {
  char text[640];
} hd_cudnn_text;

hd_cudnn_text hd_cudnn_call_print(const hd_cudnn_call *call);
hd_status hd_cudnn_call_parse(const char *text, hd_cudnn_call *out_call);
bool hd_is_cudnn_call(const hd_plan_module *module);

int hd_cudnn_argument_count(const hd_cudnn_call *call);
uint64_t hd_cudnn_argument_bytes(const hd_cudnn_call *call, int argument);

#endif
