// The part of HDF5 1.10 and later that Heddle uses. The library pulls in dozens of others, so it is loaded
// when needed.
#ifndef HEDDLE_IMPORT_WEIGHTS_HDF5_API_H
#define HEDDLE_IMPORT_WEIGHTS_HDF5_API_H

#include "runtime/status.h"

typedef int64_t hd_hid;
// `facts` starts with the kind of link, in every version.
typedef int hd_hdf5_visitor(hd_hid parent, const char *name, const void *facts, void *state);

enum {
  HD_H5_DEFAULT = 0, // also: read only, all elements, and by name
  HD_H5_ANY_ORDER = 2,
  HD_H5_HARD_LINK = 0,
  HD_H5_GROUP = 2,
  HD_H5_DATASET = 5,
  HD_H5_INTEGER = 0,
  HD_H5_FLOAT = 1,
  HD_H5_STRING = 3,
  HD_H5_OPAQUE = 5,
  HD_H5_VIRTUAL = 3,
  HD_H5_MAX_RANK = 32,
};

// clang-format off
#define HD_HDF5_FUNCTIONS(X) \
  X(H5open, int, void) \
  X(H5get_libversion, int, unsigned *, unsigned *, unsigned *) \
  X(H5PLset_loading_state, int, unsigned) \
  X(H5Pcreate, hd_hid, hd_hid) \
  X(H5Pset_fapl_core, int, hd_hid, size_t, bool) \
  X(H5Pset_file_image, int, hd_hid, const void *, size_t) \
  X(H5Pget_external_count, int, hd_hid) \
  X(H5Pget_layout, int, hd_hid) \
  X(H5Fopen, hd_hid, const char *, unsigned, hd_hid) \
  X(H5Oopen, hd_hid, hd_hid, const char *, hd_hid) \
  X(H5Oclose, int, hd_hid) \
  X(H5Iget_type, int, hd_hid) \
  X(H5Aiterate2, int, hd_hid, int, int, uint64_t *, hd_hdf5_visitor *, void *) \
  X(H5Aopen, hd_hid, hd_hid, const char *, hd_hid) \
  X(H5Aget_type, hd_hid, hd_hid) \
  X(H5Aget_space, hd_hid, hd_hid) \
  X(H5Aread, int, hd_hid, hd_hid, void *) \
  X(H5Dget_type, hd_hid, hd_hid) \
  X(H5Dget_space, hd_hid, hd_hid) \
  X(H5Dget_create_plist, hd_hid, hd_hid) \
  X(H5Dread, int, hd_hid, hd_hid, hd_hid, hd_hid, hd_hid, void *) \
  X(H5Tget_class, int, hd_hid) \
  X(H5Tget_size, size_t, hd_hid) \
  X(H5Tis_variable_str, int, hd_hid) \
  X(H5Sget_simple_extent_dims, int, hd_hid, uint64_t *, uint64_t *) \
  X(H5Sget_simple_extent_npoints, int64_t, hd_hid)
// clang-format on

typedef struct {
#define HD_HDF5_MEMBER(name, result, ...) result (*name)(__VA_ARGS__); // NOLINT(bugprone-macro-parentheses)
  HD_HDF5_FUNCTIONS(HD_HDF5_MEMBER)
  int (*H5Literate)(hd_hid, int, int, uint64_t *, hd_hdf5_visitor *, void *);
  // These are valid after H5open.
  const hd_hid *file_access, *native_float, *native_int64;
} hd_hdf5_functions;

// Loads the library at the first call. HEDDLE_HDF5 names its file, where the usual names do not find it.
hd_status hd_hdf5_start(const hd_hdf5_functions **out_functions);

#endif
