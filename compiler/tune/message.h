// What the tuner and its workers say to each other. Both ends are the same build, so values go as their
// bytes.
#ifndef HEDDLE_TUNE_MESSAGE_H
#define HEDDLE_TUNE_MESSAGE_H

#include "compiler/schedule/choices.h"

// The bytes come from malloc and are reused. All zero is empty.
typedef struct {
  hd_context *cx; // where errors are raised, and where what is taken is copied to
  char *bytes;
  size_t size, capacity, taken;
} hd_message;

void hd_message_clear(hd_message *m);
// Takes an hd_message, for hd_defer.
void hd_message_free(void *m);

// Both return false if the other end has gone, or stalls.
bool hd_message_send(const hd_message *m, int socket);
bool hd_message_receive(hd_message *m, int socket);

// If the next message has come and is empty, takes it and returns true. It does not wait.
bool hd_message_skip_empty(int socket);

void hd_put(hd_message *m, const void *bytes, size_t size);
void hd_put_int(hd_message *m, int64_t value);
void hd_put_text(hd_message *m, const char *text);
void hd_put_settings(hd_message *m, hd_settings settings);
void hd_put_decisions(hd_message *m, hd_decisions decisions);
#define HD_PUT(m, value) hd_put(m, &(value), sizeof(value))

// The result points into the message, and is not aligned.
const void *hd_take(hd_message *m, size_t size);
void hd_take_into(hd_message *m, void *out, size_t size);
int64_t hd_take_int(hd_message *m);
const char *hd_take_text(hd_message *m);
hd_settings hd_take_settings(hd_message *m);
hd_decisions hd_take_decisions(hd_message *m);
#define HD_TAKE(m, value) hd_take_into(m, &(value), sizeof(value))

#endif
