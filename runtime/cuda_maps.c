// A plan's maps, in the form that Hopper's copy engine reads. The driver checks their limits.
#include "runtime/cuda_executable.h"

static hd_status encode(const hd_plan_map *map, hd_cu_pointer argument, const hd_map_shape *shape,
                        hd_cu_map *out_map) {
  void *address = (void *)(uintptr_t)(argument + map->offset); // NOLINT(performance-no-int-to-ptr)
  unsigned type = map->rounds_to_tf32       ? HD_CU_TENSOR_MAP_DATA_TYPE_TFLOAT32
                  : map->element_bytes == 2 ? HD_CU_TENSOR_MAP_DATA_TYPE_UINT16
                                            : HD_CU_TENSOR_MAP_DATA_TYPE_UINT32;
  unsigned swizzle = map->swizzle == 32   ? HD_CU_TENSOR_MAP_SWIZZLE_32B
                     : map->swizzle == 64 ? HD_CU_TENSOR_MAP_SWIZZLE_64B
                                          : HD_CU_TENSOR_MAP_SWIZZLE_128B;
  const unsigned not_interleaved = 0, promotion = HD_CU_TENSOR_MAP_L2_PROMOTION_L2_128B, zeros_outside = 0;
  if (map->pixels)
    return HD_CUDA(cuTensorMapEncodeIm2col, out_map, type, map->rank, address, shape->extents,
                   shape->strides + 1, map->lower, map->upper, map->box[0], map->pixels, map->steps,
                   not_interleaved, swizzle, promotion, zeros_outside);
  return HD_CUDA(cuTensorMapEncodeTiled, out_map, type, map->rank, address, shape->extents,
                 shape->strides + 1, map->box, map->steps, not_interleaved, swizzle, promotion,
                 zeros_outside);
}

// The driver refuses an empty tensor, from which a kernel takes nothing.
bool hd_cuda_set_map_shapes(const hd_live *live, const hd_plan_launch *planned, hd_cuda_launch *launch) {
  bool has_changed = false;
  for (uint32_t at = 0; at < planned->map_count; at++) {
    const hd_plan_map *map = &planned->maps[at];
    hd_map_shape *shape = &launch->shapes[at];
    for (uint32_t axis = 0; axis < map->rank; axis++) {
      uint64_t extent = hd_live_value(live, map->live_extents[axis], map->extents[axis]);
      uint64_t stride = hd_live_value(live, map->live_strides[axis], map->strides[axis]);
      if (!extent) extent = 1;
      if (!stride) stride = map->strides[axis];
      has_changed |= extent != shape->extents[axis] || stride != shape->strides[axis];
      shape->extents[axis] = extent;
      shape->strides[axis] = stride;
    }
  }
  return has_changed;
}

hd_status hd_cuda_encode_maps(const hd_plan_launch *planned, hd_cuda_launch *launch) {
  if (planned->map_count && !(hd_cuda.cuTensorMapEncodeTiled && hd_cuda.cuTensorMapEncodeIm2col))
    return hd_status_make(HD_UNSUPPORTED, "it needs a driver for CUDA 12.0 or later");
  for (uint32_t at = 0; at < planned->map_count; at++)
    HD_TRY(encode(&planned->maps[at], launch->arguments[planned->maps[at].argument], &launch->shapes[at],
                  &launch->maps[at]));
  return NULL;
}
