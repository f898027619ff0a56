// Many inputs through one model, on all of its devices at once. docs/devices.md has an example.
//
// An item is one run's inputs. Each goes whole to one device, and results come back in the order of the
// pushes.
#ifndef HEDDLE_STREAM_H
#define HEDDLE_STREAM_H

#include "heddle/heddle.h"

#ifdef __cplusplus
extern "C" {
#endif

// The devices that hd_model_options.device named, in its order; hd_model_device gives the first.
int hd_model_device_count(const hd_model *model);
// NULL when out of range. Valid as long as the model.
const hd_device_info *hd_model_device_at(const hd_model *model, int index);
// How many samples of shared batches, and items of streams, that device has computed.
int64_t hd_model_device_work(const hd_model *model, int index);

// One thread at a time uses a stream. While it exists, its model compiles and runs nothing else.
typedef struct hd_stream hd_stream;

// `depth` is the most items that may be pushed and not yet pulled. With 0 it is as many as fit 256 MB, from 8
// to 1024.
hd_status hd_stream_create(hd_model *model, int depth, hd_stream **out_stream);
// Drops the items that are left. Call it before hd_model_destroy. Tolerates NULL.
void hd_stream_destroy(hd_stream *stream);

// Copies the inputs, which are as for hd_model_compile but all have data, and returns at once. Items may
// differ in shape. It fails on a full stream.
hd_status hd_stream_push(hd_stream *stream, const hd_tensor *inputs, int input_count);

// Waits for the oldest item, and gives its hd_model_output_count outputs, which are valid until the next
// pull. A failure is that item's alone, and the stream goes on. hd_model_notes then has what is new since the
// last pull, such as that a device failed.
hd_status hd_stream_pull(hd_stream *stream, const hd_tensor **out_outputs);

// Items pushed and not yet pulled.
int hd_stream_pending(const hd_stream *stream);
bool hd_stream_is_full(const hd_stream *stream);

#ifdef __cplusplus
}
#endif

#endif
