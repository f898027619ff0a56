#include "compiler/tune/message.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

// It stands before each message, and tells one from the output of some other program.
enum { MARK = 0x68647431 };

void hd_message_clear(hd_message *m) {
  m->size = m->taken = 0;
}

void hd_message_free(void *m) {
  free(((hd_message *)m)->bytes);
}

static void reserve(hd_message *m, size_t size) {
  if (size <= m->capacity) return;
  size_t capacity = size > 2 * m->capacity ? size : 2 * m->capacity;
  char *bytes = realloc(m->bytes, capacity);
  if (!bytes) hd_raise(m->cx, HD_OUT_OF_MEMORY, "out of host memory: a message has %zu bytes", size);
  m->bytes = bytes;
  m->capacity = capacity;
}

static bool transfer(int socket, char *bytes, size_t size, bool is_sending) {
  while (size) {
    ssize_t done = is_sending ? send(socket, bytes, size, MSG_NOSIGNAL) : recv(socket, bytes, size, 0);
    if (done < 0 && errno == EINTR) continue;
    if (done <= 0) return false;
    bytes += done;
    size -= (size_t)done;
  }
  return true;
}

bool hd_message_send(const hd_message *m, int socket) {
  uint64_t head[] = {MARK, m->size};
  return transfer(socket, (char *)head, sizeof head, true) && transfer(socket, m->bytes, m->size, true);
}

bool hd_message_receive(hd_message *m, int socket) {
  uint64_t head[2];
  hd_message_clear(m);
  if (!transfer(socket, (char *)head, sizeof head, false) || head[0] != MARK) return false;
  reserve(m, head[1]);
  m->size = head[1];
  return transfer(socket, m->bytes, m->size, false);
}

bool hd_message_skip_empty(int socket) {
  uint64_t head[2];
  return recv(socket, head, sizeof head, MSG_PEEK | MSG_DONTWAIT) == sizeof head && head[0] == MARK &&
         !head[1] && transfer(socket, (char *)head, sizeof head, false);
}

// ---- Writing ----

void hd_put(hd_message *m, const void *bytes, size_t size) {
  if (!size) return;
  reserve(m, m->size + size);
  memcpy(m->bytes + m->size, bytes, size);
  m->size += size;
}

void hd_put_int(hd_message *m, int64_t value) {
  HD_PUT(m, value);
}

void hd_put_text(hd_message *m, const char *text) {
  hd_put_int(m, (int64_t)strlen(text));
  hd_put(m, text, strlen(text));
}

void hd_put_settings(hd_message *m, hd_settings settings) {
  hd_put_int(m, settings.count);
  HD_EACH (setting, settings) {
    hd_put_text(m, setting->name);
    hd_put_text(m, setting->value);
  }
}

void hd_put_decisions(hd_message *m, hd_decisions decisions) {
  hd_put_int(m, decisions.count);
  HD_EACH (decision, decisions) {
    hd_put_text(m, decision->setting.name);
    hd_put_text(m, decision->setting.value);
    hd_put_int(m, decision->space.count);
    HD_EACH (value, decision->space) hd_put_text(m, *value);
  }
}

// ---- Reading ----

const void *hd_take(hd_message *m, size_t size) {
  HD_ASSERT(m->cx, size <= m->size - m->taken);
  m->taken += size;
  return m->bytes + m->taken - size;
}

void hd_take_into(hd_message *m, void *out, size_t size) {
  if (size) memcpy(out, hd_take(m, size), size);
}

int64_t hd_take_int(hd_message *m) {
  int64_t value = 0;
  HD_TAKE(m, value);
  return value;
}

const char *hd_take_text(hd_message *m) {
  size_t length = (size_t)hd_take_int(m);
  const char *chars = hd_take(m, length);
  return memcpy(hd_alloc(m->cx, length + 1, 1), chars, length);
}

static hd_setting take_setting(hd_message *m) {
  const char *name = hd_take_text(m);
  return (hd_setting){name, hd_take_text(m)};
}

hd_settings hd_take_settings(hd_message *m) {
  hd_settings settings = {0};
  for (int64_t left = hd_take_int(m); left > 0; left--) HD_PUSH(m->cx, settings, take_setting(m));
  return settings;
}

hd_decisions hd_take_decisions(hd_message *m) {
  hd_decisions decisions = {0};
  for (int64_t left = hd_take_int(m); left > 0; left--) {
    hd_decision decision = {.setting = take_setting(m)};
    for (int64_t values = hd_take_int(m); values > 0; values--)
      HD_PUSH(m->cx, decision.space, hd_take_text(m));
    HD_PUSH(m->cx, decisions, decision);
  }
  return decisions;
}
