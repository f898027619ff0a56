// An OpenCL kernel that needs many registers may be allowed smaller groups than its device's largest, and
// only the driver can tell, once it has built the kernel. The model is then compiled as if for a device with
// that limit.
#ifndef HEDDLE_DRIVER_GROUP_LIMIT_H
#define HEDDLE_DRIVER_GROUP_LIMIT_H

#include "compiler/driver/model.h"

// Adopts the limit for which the device has just refused a plan, if there is one. Returns whether to try
// again.
bool hd_learn_group_limit(hd_model *model);
// Adopts what earlier runs have learnt, from the cache. The model's recipe must be complete.
void hd_recall_group_limit(hd_model *model);

#endif
