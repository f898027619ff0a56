// Between the listing of devices and the choice among them.
#ifndef HEDDLE_RUNTIME_DEVICE_CHOICE_H
#define HEDDLE_RUNTIME_DEVICE_CHOICE_H

#include "runtime/device.h"

struct hd_device_list {
  hd_device *first;
};

// Appends an API's devices, or fails and says why it has none.
hd_status hd_device_list_add(hd_device_list *list, hd_api api, int threads);
void hd_device_list_clear(hd_device_list *list);

// Gives one of the devices that it leaves in `list`, which starts empty. It creates nothing on any.
hd_status hd_device_choose(hd_device_list *list, const hd_device_request *request, hd_device **out_device);

#endif
