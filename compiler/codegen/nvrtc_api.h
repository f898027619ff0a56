// The part of NVRTC that Heddle calls, declared here so that building needs no CUDA toolkit.
#ifndef HEDDLE_CODEGEN_NVRTC_API_H
#define HEDDLE_CODEGEN_NVRTC_API_H

#include <stddef.h>

typedef struct _nvrtcProgram *hd_nvrtc_program; // NOLINT(bugprone-reserved-identifier): NVRTC's own tag
typedef unsigned hd_nvrtc_result;               // 0 is success

enum { HD_NVRTC_OUT_OF_MEMORY = 1 };

// X(result, name without its nvrtc prefix, parameters). All are in NVRTC 11.2 and later.
#define HD_NVRTC_SYMBOLS(X)                                                                                  \
  X(hd_nvrtc_result, Version, (int *major, int *minor))                                                      \
  X(hd_nvrtc_result, GetNumSupportedArchs, (int *count))                                                     \
  X(hd_nvrtc_result, GetSupportedArchs, (int *archs))                                                        \
  X(const char *, GetErrorString, (hd_nvrtc_result result))                                                  \
  X(hd_nvrtc_result, CreateProgram,                                                                          \
    (hd_nvrtc_program * program, const char *source, const char *name, int header_count,                     \
     const char *const *headers, const char *const *header_names))                                           \
  X(hd_nvrtc_result, DestroyProgram, (hd_nvrtc_program * program))                                           \
  X(hd_nvrtc_result, CompileProgram, (hd_nvrtc_program program, int count, const char *const *options))      \
  X(hd_nvrtc_result, GetProgramLogSize, (hd_nvrtc_program program, size_t * size))                           \
  X(hd_nvrtc_result, GetProgramLog, (hd_nvrtc_program program, char *log))                                   \
  X(hd_nvrtc_result, GetCUBINSize, (hd_nvrtc_program program, size_t * size))                                \
  X(hd_nvrtc_result, GetCUBIN, (hd_nvrtc_program program, char *cubin))                                      \
  X(hd_nvrtc_result, GetPTXSize, (hd_nvrtc_program program, size_t * size))                                  \
  X(hd_nvrtc_result, GetPTX, (hd_nvrtc_program program, char *ptx))

#endif
